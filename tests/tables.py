"""Small tables for the tests of reading, and a dataset's events as plain rows."""

import io

import numpy as np
import openpyxl
import pandas as pd

from recsys.data.read import read_dataset
from recsys.data.settings import InputSettings

CLEAN = "user_id,item_id,rating,timestamp\nu1,007,4.5,1700000000\nu1,b,2,1700000100\nu2,b,5,1700000200\n"
CLEAN_ROWS = [("u1", "007", 4.5, 1700000000), ("u1", "b", 2, 1700000100), ("u2", "b", 5, 1700000200)]
CLEAN_FRAME = pd.DataFrame(CLEAN_ROWS, columns=["user_id", "item_id", "rating", "timestamp"])


def rows_of(dataset, *columns):
    """The ids and, by default, the rating and time of each event. No rating is None."""
    events = dataset.events
    values = [getattr(events, name).tolist() for name in columns or ("rating", "time")]
    values = [[None if np.isnan(value) else round(value, 4) for value in column] for column in values]
    return list(zip(dataset.users.decode(events.user), dataset.items.decode(events.item), *values, strict=True))


def read_with(source, item_features=None, user_features=None, **settings):
    return read_dataset(source, item_features, user_features, InputSettings(**settings))


def workbook(**sheets):
    """The bytes of an xlsx file, given each sheet's rows by its name."""
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()
