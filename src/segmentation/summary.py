"""A segmenting job's table, summed up."""

import pandas as pd

_MOST_PRINTED = 10
_FLAGS = ("converged", "trained_on")


def means_of(table: pd.DataFrame) -> dict[str, float]:
    means = table.select_dtypes("number").astype(float).mean().dropna()
    return {"images": len(table), "problems": int((table["problem"] != "").sum())} | means.to_dict()


def print_summary(table: pd.DataFrame, by: str = "model") -> None:
    for name, rows in table.groupby(by, sort=False):
        means = means_of(rows)
        count, _ = means.pop("images"), means.pop("problems")
        figures = ", ".join(f"{key} {value:.4g}" for key, value in means.items() if key not in _FLAGS)
        print(f"{name}: {count:,} image{'s' * (count != 1)}" + f"; mean {figures}" * bool(figures))
        if means.get("trained_on"):
            print(f"  It was trained on {rows['trained_on'].sum():,} of them, so its scores are too high.")
        if means.get("converged", 1) < 1:
            print(f"  {(rows['converged'] == 0).sum():,} had not converged; raise model.max_iter")
    troubled = table[table["problem"] != ""]
    if len(troubled):
        print(f"{len(troubled):,} had a problem, which metrics.csv lists. An image with no outline scores as a miss.")
        for row in troubled.head(_MOST_PRINTED).itertuples():
            print(f"  {row.image} ({row.model}): {row.problem}")
