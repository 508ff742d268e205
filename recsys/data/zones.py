"""Time zones that are written by name, such as `PST` or `Europe/Paris`."""

from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recsys.arrays import Array

# Hours ahead of UTC. Of the names that several zones share, CST is American, BST British and IST Indian.
_ABBREVIATIONS = {
    -10: "HST",
    -9: "AKST",
    -8: "PST AKDT",
    -7: "MST PDT",
    -6: "CST MDT",
    -5: "EST CDT",
    -4: "AST EDT",
    -3.5: "NST",
    -3: "ADT BRT ART",
    -2.5: "NDT",
    0: "UTC GMT WET",
    1: "CET MEZ BST WEST WAT",
    2: "CEST MESZ EET SAST CAT",
    3: "EEST MSK EAT IDT",
    5: "PKT",
    5.5: "IST",
    7: "WIB ICT",
    8: "HKT SGT AWST",
    9: "JST KST",
    9.5: "ACST",
    10: "AEST",
    10.5: "ACDT",
    11: "AEDT",
    12: "NZST",
    13: "NZDT",
}
_HOURS = {name: hours for hours, names in _ABBREVIATIONS.items() for name in names.split()}

_HOURS |= {
    "Coordinated Universal Time": 0,
    "Greenwich Mean Time": 0,
    "Central European Time": 1,
    "Central European Summer Time": 2,
    "utc": 0,
}
# Windows says "Eastern Standard Time" all year, so these stand for the zone and not for an offset.
_AMERICAN = {"Eastern": "US/Eastern", "Central": "US/Central", "Mountain": "US/Mountain", "Pacific": "US/Pacific"}
_ZONES = {
    name: zone
    for word, zone in _AMERICAN.items()
    for name in (f"{word[0]}T", f"{word} Time", f"{word} Standard Time", f"{word} Daylight Time")
}

_CLOCK = r"\d:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[AaPp][Mm])?"
_NAME = r"[A-Z]{3,5}|[ECMP]T|utc|(?:[A-Z][a-z]+ )+Time|[A-Z][A-Za-z]+(?:/[A-Za-z][\w+-]*){1,2}"
# The year follows the zone in the output of date(1) and of Java.
_NAMED = rf"^(?P<local>.*{_CLOCK}|\d{{4}}-\d\d-\d\d) ?[\[(]?(?P<zone>{_NAME})[\])]?(?P<year> \d{{4}}|)$"
_REWRITES = (
    # GMT+1 is +01:00.
    (r" (?:GMT|UTC)([-+])(\d)(:\d\d|$| )", r" UTC\10\2\3"),
    (r" (?:GMT|UTC)([-+]\d\d)($| )", r" \1:00\2"),
    (r" (?:GMT|UTC)([-+])", r" \1"),
    # Beside an offset, a name adds nothing.
    (rf"({_CLOCK} ?(?:[-+]\d\d:?\d\d|[-+]\d\d|Z))(?: (?:{_NAME})| ?\(.*\)| ?\[.*\])$", r"\1"),
)


def split_zones(text: pa.Array) -> tuple[pa.Array, pd.Series]:
    """Times without the names of their zones, and those names by position, for the times that had one."""
    if not pc.any(pc.match_substring_regex(text, r"[-:]\d\d.*([A-Z][A-Za-z]{2}|[ECMP]T|utc)")).as_py():
        return text, pd.Series([], dtype="str")
    for pattern, replacement in _REWRITES:
        text = pc.replace_substring_regex(text, pattern, replacement)
    zones = pc.struct_field(pc.extract_regex(text, _NAMED), "zone").to_pandas().dropna()
    return pc.replace_substring_regex(text, _NAMED, r"\1\3"), zones


def to_utc(local: Array, zone: str) -> Array:
    """Seconds since 1970 for readings of a zone's clock, which are given as if in UTC. NaN if the zone is unknown."""
    if zone in _HOURS:
        return local - _HOURS[zone] * 3600
    try:
        rules = ZoneInfo(_ZONES.get(zone, zone))
    except (ZoneInfoNotFoundError, ValueError, OSError):
        return np.full(len(local), np.nan)
    clock = pd.to_datetime(np.floor(local), unit="s", errors="coerce")
    # The hour that occurs twice in autumn is taken as the first.
    zoned = clock.tz_localize(rules, ambiguous=np.ones(len(clock), bool), nonexistent="shift_forward")
    return local - (clock - zoned.tz_convert(None)).total_seconds().to_numpy()
