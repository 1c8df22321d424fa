"""The law of Σ c_ℓ G_ℓ + Σ e_ℓ T_ℓ, which an uncentred NTK has. `equations` states it, and the rest solves it."""
