"""The options of `vsensor train`: those of every kind of model, as text. The kind that is chosen checks them."""

from typing import Annotated, Any, Literal, get_origin

from cyclopts import Parameter
from pydantic import create_model

from vsensor_training.kinds import DEFAULT_KIND, KINDS

_REPEATED = ("target", "range")


def _option(name: str) -> tuple[Any, None]:
    fields = {kind: model.model_fields[name] for kind, model in KINDS.items() if name in model.model_fields}
    first = next(iter(fields.values()))
    # A subclass that only changes a default has no description of its own.
    inherited = (getattr(base, "model_fields", {}).get(name) for kind in fields for base in KINDS[kind].__mro__)
    sentences = list(dict.fromkeys(field.description for field in inherited if field and field.description))
    defaults = {kind: field.default for kind, field in fields.items() if type(field.default) in (int, float, str)}
    if len(defaults) == len(fields) and len(set(defaults.values())) == 1:
        sentences.append(f"[default: {first.default}]")
    elif defaults:
        sentences.append(f"[default: {', '.join(f'{value} for {kind}' for kind, value in defaults.items())}]")

    shown: Any = list[str] if name in _REPEATED else str
    if first.annotation is bool or get_origin(first.annotation) is Literal:
        shown = first.annotation
    group = "Parameters" if len(fields) == len(KINDS) else f"For {', '.join(fields)}"
    return Annotated[
        shown | None, Parameter(help=" ".join(sentences), group=group, metavar="" if shown is bool else "X")
    ], None


_OPTIONS: dict[str, Any] = {"kind": (Literal[tuple(KINDS)], DEFAULT_KIND)}
_OPTIONS |= {name: _option(name) for kind in KINDS.values() for name in kind.model_fields}
TrainingOptions = create_model("TrainingOptions", **_OPTIONS)
