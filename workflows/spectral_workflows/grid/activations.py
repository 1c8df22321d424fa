"""An activation in the form that cells carry."""

import pickle
from dataclasses import dataclass, field
from functools import lru_cache

import spectral_core as sc


@dataclass(frozen=True)
class ActivationChoice:
    #: The text in the store.
    name: str
    #: A hash of a user's code; "" for a built-in activation.
    source_hash: str
    #: Pickled: the `sc.Activation`, with a user's code in it.
    recipe: bytes = field(compare=False, repr=False)


@lru_cache(maxsize=1024)
def build_activation(choice: ActivationChoice) -> sc.Activation:
    activation: sc.Activation = pickle.loads(choice.recipe)
    return activation
