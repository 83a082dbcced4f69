"""Writes data/files/testdata: one table of many types, as pyarrow saves it."""

import datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

FOLDER = Path("data/files/testdata")


def table() -> pa.Table:
    tools = [[{"name": "a", "city": "Oslo"}], [{"name": "b", "x": 1}]]
    return pa.table(
        {
            "text": ['a "b"\\\n\x01é', None],
            "large": pa.array(["l", ""], pa.large_string()),
            "coded": pa.array(["u", "u"]).dictionary_encode(),
            "bytes": [b"ok", b"\xff\xd8"],
            "count": [-3, None],
            "real": [2.0, float("nan")],
            "flag": [True, False],
            "day": [datetime.date(2024, 2, 1), None],
            "tools": tools,
            "view": pa.array([["v", "w"], []], pa.list_view(pa.string())),
            "map": pa.array([[("k", 1)], []], pa.map_(pa.string(), pa.int8())),
            "json": pa.array(['{"z":null,"a":[1]}', None], pa.json_()),
        }
    )


def main() -> None:
    rows = table()
    pq.write_table(rows, FOLDER / "types.parquet", row_group_size=1)
    with pa.ipc.new_stream(FOLDER / "types.arrow", rows.schema) as stream:
        stream.write_table(rows, max_chunksize=1)
    packed = pa.ipc.IpcWriteOptions(compression="zstd")
    with pa.ipc.new_file(FOLDER / "types.feather", rows.schema, options=packed) as file:
        file.write_table(rows, max_chunksize=1)


if __name__ == "__main__":
    main()
