"""Units as people spell them. Nothing is ever converted."""

import re
import unicodedata

SECONDS = dict.fromkeys(["s", "sec", "secs", "second", "seconds", "sek", "sekunden"], 1.0)
SECONDS |= {"ms": 1e-3, "msec": 1e-3, "milliseconds": 1e-3, "us": 1e-6, "microseconds": 1e-6, "ns": 1e-9}
SECONDS |= {"min": 60.0, "minutes": 60.0, "h": 3600.0, "hours": 3600.0}
_SYNONYMS = {"volt": "V", "volts": "V", "newton": "N", "newtons": "N", "kn": "kN", "g": "g", "gal": "cm/s2"}
_SYNONYMS |= dict.fromkeys(["microstrain", "ustrain", "ue", "uε", "um/m"], "um/m")
_SYNONYMS |= dict.fromkeys(["degc", "°c"], "°C") | {"°": "deg", "degrees": "deg"}
_SYNONYMS |= dict.fromkeys(["-", "none", "unitless", "n/a"], "")
_BASE = r"[numckM]?(?:m|s|g|N|V|A|Pa|Hz|rad|bar|Nm)|°[CF]|deg|in|ft|lbf|psi|%|strain|counts?|K"
_KNOWN = re.compile(rf"(?:{_BASE})[23]?(?:/(?:{_BASE})[23]?)?")
_SUFFIX = re.compile(r"(.+?)\s*(?:\[([^\[\]]*)\]|\(([^()]*)\))")


def canonical(unit: str) -> str:
    """One spelling for m/s², m/s^2 and m/s/s. The case of a prefix is kept: mV is not MV."""
    text = re.sub(r"[\s^*]", "", unicodedata.normalize("NFKC", bare(unit))).replace("\N{GREEK SMALL LETTER MU}", "u")
    text = re.sub(r"/(?:s|sec)(?:2|/s|/sec)$|(?<=m)s-2$", "/s2", text, flags=re.IGNORECASE)
    return text.lower() if re.fullmatch("c?m/s2?", text.lower()) else _SYNONYMS.get(text.lower(), text)


def bare(unit: str) -> str:
    return unit.strip("[]() ")


def is_unit(text: str) -> bool:
    return canonical(text).lower() in SECONDS or bool(_KNOWN.fullmatch(canonical(text)))


def split_unit(name: str) -> tuple[str, str]:
    """`ACC1 [g]` and `ACC1 (g)` have a unit. `temp(1)` and `gauge [3]` have none."""
    if (match := _SUFFIX.fullmatch(name)) and (is_unit(unit := match[2] or match[3] or "") or unit == "-"):
        return match[1], bare(unit)
    if match and match[2] and re.search(r"[/°%^²µ]", match[2]):
        return match[1], bare(match[2])
    return name, ""
