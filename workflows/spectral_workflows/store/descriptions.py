"""Descriptions that follow from a variable's name: of settings, of lengths, and of what format 1 left undescribed."""

_SETTINGS = {
    "input_dof": "degrees of freedom of the input's t distribution",
    "input_ratio": "ratio of the input's two levels of variance",
    "input_share": "share of the input's features at the higher level",
    "input_exponent": "exponent of the power law of the input's variances",
    "input_condition": "ratio of the input's largest variance to its least",
    "input_components": "number of components in the input's mixture",
    "input_spike": "strength of the spikes that the mixture's means give",
    "input_classes": "the classes of the data that are kept",
    "train_epochs": "passes over the training samples",
    "train_learning_rate": "step size of the optimiser",
    "train_batch_size": "samples in a step of training",
    "train_optimizer": "the optimiser",
    "train_loss": "the loss that training minimises",
    "train_biases": "1 if each layer with no bias is given one to train, else 0",
    "train_output": "whether the output is linear or passes through the activation",
    "train_target": "what the network was asked to learn",
    "train_record": "epochs at which spectra are stored, besides the first and the last",
}
_OWNERS = {"activation": "the activation's parameter", "input": "the input's setting", "train": "training's setting"}

# Later formats store each measure's own description, so this list is closed.
_RESULTS_OF_FORMAT_1 = {
    "bulk_condition_number": "top of the limit law over its bottom",
    "condition_number": "largest simulated eigenvalue over the least",
    "ridges": "ridges at which the regression is evaluated",
    "effective_dimension": "Tr K(K + ridge)⁻¹",
    "log_determinant": "log det(K + ridge)",
    "training_error": "mean squared residual of ridge regression",
    "gcv": "generalised cross-validation score",
    "evidence": "log marginal likelihood of a Gaussian process",
    "spike": "isolated eigenvalue of the input",
    "outlier": "outlier that a spike gives in the kernel",
    "overlap": "squared overlap of an outlier's eigenvector with its spike's",
    "sinking_layer": "first layer at which a spike gives no outlier",
    "inner_product_low": "0.5% quantile of the samples' inner products",
    "inner_product_high": "99.5% quantile of the samples' inner products",
    "inner_product_edges": "bin edges of the samples' inner products",
    "inner_product_counts": "number of the samples' inner products in each bin",
    "example_images": "how many example images are stored",
    "image_labels": "class of each example image",
    "image_shape": "height, width and channels of an example image",
    "images_original": "pixels of the example images as read",
    "images_prepared": "pixels of the example images as prepared",
    "target": "kind of target that the network learns",
    "classes": "how many classes there are; 0 for real targets",
    "labels": "target of each training sample",
    "epoch_losses": "mean loss in each epoch",
    "training_loss": "loss on the samples that were trained on",
    "training_score": "accuracy or R² on the samples that were trained on",
    "test_score": "accuracy or R² on samples that were held out",
    "pc_score": "accuracy or R² of a fit to the kernel's top two eigenvectors",
    "pc_fit": "value of that fit at each training sample",
    "initial_edge": "upper end of the limit law before training",
    "outlier_count": "number of eigenvalues outside the limit law before training",
    "escaped_eigenvalues": "eigenvalues outside the limit law before training",
}


def describe_count(array: str) -> str:
    return f"number of the row's values in {array}"


def description_by_name(name: str) -> str:
    """Empty if the name says nothing."""
    if known := _SETTINGS.get(name) or _RESULTS_OF_FORMAT_1.get(name):
        return known
    (head, _, rest), (stem, _, tail) = name.partition("_"), name.rpartition("_")
    if head in _OWNERS:
        return f"{_OWNERS[head]} {rest}"
    if tail == "count":
        return describe_count(stem)
    if head == "top" and (of_any_spike := description_by_name(rest)):
        return f"{of_any_spike}, for the largest spike"
    if tail in ("predicted", "simulated") and stem in _RESULTS_OF_FORMAT_1:
        return f"{_RESULTS_OF_FORMAT_1[stem]}, {tail}"
    return ""
