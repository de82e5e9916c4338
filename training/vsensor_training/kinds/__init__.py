"""The kinds of model. A new one is a module here with a subclass of `Kind`, and a line in `_CLASSES`.

The command line lists their options, so these modules import the engine and TensorFlow only once they fit.
"""

from typing import Any

from vsensor.errors import VsensorError, listed, validated
from vsensor_training.kinds import adaptive, cwt_cnn, linear, response_cnn
from vsensor_training.kinds.base import Kind

_CLASSES: list[type[Kind]] = [
    adaptive.Adaptive,
    linear.Linear,
    response_cnn.ResponseCnn,
    cwt_cnn.CwtCnn,
]
KINDS = {kind.name: kind for kind in _CLASSES}
DEFAULT_KIND = _CLASSES[0].name


def kind_with(name: str, options: dict[str, Any]) -> Kind:
    """A kind by its name, with some of its options."""
    if name not in KINDS:
        raise VsensorError(f"--kind {listed([name])} is not one of {listed(KINDS)}.")
    for option in options:
        if option not in KINDS[name].model_fields:
            flag = option.replace("_", "-")
            raise VsensorError(f"--{flag} does not apply to --kind {name}. Leave it out, or choose another kind.")
    return validated(KINDS[name], options)
