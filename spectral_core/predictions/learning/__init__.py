"""Test and training error of kernel regression, at any ridge κ and any time t of gradient flow.

The predictor is ȳ + k(x)ᵀ(1 - e^{-t(K + κ)})(K + κ)⁻¹(y - ȳ), where ȳ is the mean of the training labels.
"""
