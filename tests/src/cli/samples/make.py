"""Writes the Parquet files in this folder, with the libraries whose files they stand for."""

import shutil
import tempfile
from pathlib import Path

import dask.dataframe as dd
import pandas as pd  # type: ignore[import-untyped, unused-ignore]

HERE = Path(__file__).parent


def main() -> None:
    frame = pd.DataFrame({"x": [1.5, 2.5], "y": [4.0, 8.0]}, index=pd.Index([7, 9], name="id"))
    with tempfile.TemporaryDirectory() as folder:
        dd.from_pandas(frame, npartitions=1).to_parquet(folder)
        shutil.copy(Path(folder, "part.0.parquet"), HERE / "dask.parquet")

    sales = pd.DataFrame({"shop": ["a", "a", "b"], "x": [1.0, 3.0, 8.0]})
    sales.pivot_table(index="shop", values="x", margins=True).to_parquet(HERE / "margins.parquet")

    plain = {"compression": None, "use_dictionary": False, "write_statistics": False}
    frame[["x"]].to_parquet(
        HERE / "checksums.parquet", index=False, write_page_checksum=True, **plain
    )


if __name__ == "__main__":
    main()
