"""From YAML and overrides to checked, frozen settings. Hydra stops here."""
