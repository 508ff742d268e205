"""Reading each row's user and item: excluded, damaged and anonymous ids."""

import pandas as pd
import pyarrow.compute as pc

from recsys.core.columns import flags
from recsys.core.ids import as_ids
from recsys.data.io.table import Table
from recsys.data.schema.row_filter import EventRows, IdFilter, Roles, no_ids
from recsys.data.settings import InputSettings

MAX_ID_BYTES = 2048


def excluding(listed_ids: list[str], others: IdFilter = no_ids) -> IdFilter:
    """The filter that picks the ids that a setting lists, and those that `others` picks."""
    if not listed_ids:
        return others
    normalised = as_ids(pd.Series(listed_ids, dtype="str")).drop_null()
    return lambda ids: flags(pc.is_in(ids, normalised)) | others(ids)


def read_users_and_items(
    table: Table, roles: Roles, settings: InputSettings, forgotten: IdFilter = no_ids
) -> EventRows:
    """Start reading a table of events, and leave out the rows whose ids are excluded or damaged.

    Rows with no id stay for now, since `regroup_anonymous` may give them a user.
    """
    rows = EventRows(table, roles, settings, excluding(settings.exclude_users, forgotten))
    rows.drop(rows.user.rows(rows.excluded_users(rows.user.ids)), "excluded user")
    rows.drop(rows.item.rows(excluding(settings.exclude_items)(rows.item.ids)), "excluded item")
    for role, column in (("user", rows.user), ("item", rows.item)):
        rounded = column.rows(pc.match_substring_regex(column.ids, r"^\d([.,]\d+)?E\+\d\d$"))
        rows.set_aside(rounded, f"{role} id rounded by a spreadsheet (export ids as text)", roles[role])
        too_long = column.rows(pc.greater(pc.binary_length(column.ids), MAX_ID_BYTES))
        rows.set_aside(too_long, f"{role} id over {MAX_ID_BYTES} bytes", roles[role])
    return rows
