"""The accuracy tables of docs/segmentation.md: `python -m benchmarks.fuzzy_papers [starts] [art] [masses]`."""

import sys
from dataclasses import replace

import cv2
import numpy as np
import pandas as pd
import torch
from torch.nn.utils.rnn import pad_sequence

from benchmarks.harness import data_folder
from cytolab.data.reading.images import read_pixels
from cytolab.data.reading.sources import find_images, match_masks
from cytolab.models.fcm.algorithm import fuzzy_c_means
from cytolab.models.fcm.steps import validity
from cytolab.segmentation.fuzzy import ARTSegmenter, FCMSegmenter
from cytolab.segmentation.regions.baselines import KMeansSegmenter, OtsuSegmenter, WatershedSegmenter
from cytolab.segmentation.regions.mass import outline_mass
from cytolab.segmentation.scores import dice, region_scores
from cytolab.segmentation.truth import Truth, extreme_cluster

SEEDS = 20


def images(folder: str) -> list[np.ndarray]:
    return [read_pixels(path) for path in find_images(data_folder() / folder).values()]


def starts() -> pd.DataFrame:
    films, photos = images("mias/images"), [photo[::5, ::5] for photo in images("bsds/images")[:10]]
    tables = []
    for name, pictures, clusters in (("mias", films, 4), ("mias", films, 8), ("bsds", photos, 8)):
        flat = [picture.reshape(-1, 3) if picture.ndim == 3 else picture.ravel() for picture in pictures]
        sets = [np.unique(rows, axis=0 if rows.ndim == 2 else None, return_counts=True) for rows in flat]
        points = pad_sequence([torch.from_numpy(values.reshape(len(values), -1)) for values, _ in sets], True).float()
        weights = pad_sequence([torch.from_numpy(counts) for _, counts in sets], True).double()
        for init in ("random", "ga", "pso", "pso_ga"):
            for seed in range(SEEDS):
                fit = fuzzy_c_means(points, weights, clusters, init=init, seed=seed, max_iter=1000)
                figures = validity(points, weights, fit.centres, m=2)
                figures |= {"iterations": fit.iterations, "generations": fit.generations}
                run = pd.DataFrame({key: values.numpy() for key, values in figures.items()})
                tables.append(run.assign(data=name, c=clusters, start=init, image=range(len(run))))
    table = pd.concat(tables, ignore_index=True)
    table["J over best"] = table["J"] / table.groupby(["data", "c", "image"])["J"].transform("min")
    table["at best, %"] = 100 * (table["J over best"] < 1.001)
    table["J / 10⁶"] = table["J"] / 1e6
    columns = ["J / 10⁶", "J over best", "at best, %", "Vpc", "Vpe", "iterations", "generations"]
    return table.groupby(["data", "c", "start"], sort=False)[columns].mean().reset_index()


def art() -> pd.DataFrame:
    """Each method's one setting is chosen on every second photograph, and scored on the others."""
    paths = find_images(data_folder() / "bsds/images")
    masks = match_masks(paths, data_folder() / "bsds/regions", "truth")
    photos = [read_pixels(path) for path in paths.values()]
    truths = [Truth.read(masks[n], p.shape, cells=False, mass=False) for n, p in zip(paths, photos, strict=True)]
    vigilances = ("rho", (0.5, 0.6, 0.7, 0.8, 0.9))
    methods = {
        "ART, classic, β = 1": (ARTSegmenter(), *vigilances),
        "ART, improved, δ = 1.5·10⁻⁶": (ARTSegmenter(rule="improved"), *vigilances),
        "ART, improved, δ = 0": (ARTSegmenter(rule="improved", delta=0), *vigilances),
        "Otsu": (OtsuSegmenter(), "clusters", (2, 3, 4)),
        "k-means": (KMeansSegmenter(), "clusters", (2, 3, 4, 6, 8)),
        "watershed": (WatershedSegmenter(), "depth", (0.05, 0.1, 0.2, 0.3, 0.4)),
        "FCM": (FCMSegmenter(), "clusters", (2, 3, 4, 6, 8)),
    }

    def scores(segmenter, part: slice) -> pd.DataFrame:
        found = zip(segmenter(photos[part]), truths[part], strict=True)
        return pd.DataFrame([truth.score(own.labels) | {"regions": own.figures["clusters"]} for own, truth in found])

    rows, chosen = [], {}
    for name, (segmenter, key, values) in methods.items():
        tuning = {v: scores(replace(segmenter, **{key: v}), np.s_[::2])["adjusted_rand_index"].mean() for v in values}
        best = max(tuning, key=tuning.get)
        chosen[name] = replace(segmenter, **{key: best})
        held_out = scores(chosen[name], np.s_[1::2])
        spread = {"its standard error": held_out["adjusted_rand_index"].sem(), "on the tuning half": tuning[best]}
        rows.append({"method": name, "setting": f"{key}={best}", **held_out.mean(), **spread})

    def pairs(segmenter, **change):
        both = zip(segmenter(photos), replace(segmenter, **change)(photos), strict=True)
        return [(one.labels, other.labels) for one, other in both]

    changed = [100 * np.mean(a != b) for a, b in pairs(chosen["ART, improved, δ = 1.5·10⁻⁶"], delta=0)]
    print(f"Labels that δ changes: median {np.median(changed):.2f}%, at most {max(changed):.2f}%")
    agreement = [region_scores(a, b)["adjusted_rand_index"] for a, b in pairs(ARTSegmenter(), shuffle=True)]
    print(f"Adjusted Rand index between raster and shuffled order: {min(agreement):.2f} to {max(agreement):.2f}")
    return pd.DataFrame(rows)


def masses() -> pd.DataFrame:
    """The method's constants were chosen on the first film and every second after it."""
    fcm, rows = FCMSegmenter(), []
    for film, truth in zip(images("mias/images"), images("mias/masks"), strict=True):
        left, top, width, _ = cv2.boundingRect(truth)
        centre = np.array([left, top]) + width / 2

        def box(times: float, shift: float = 0, centre=centre, width=width) -> tuple[float, ...]:
            middle = centre + np.array([shift, -shift]) * width
            return (*(middle - times * width / 2), *(middle + times * width / 2))

        marks = {
            "box twice the mass's width": box(2),
            "the same, off centre by 15% of that width each way": box(2, 0.15),
            "box 1.3 times the width": box(1.3),
            "box 3 times the width": box(3),
            "point at the centre": tuple(centre),
        }
        row = {name: dice(outline_mass(fcm, film, mark).labels, truth) for name, mark in marks.items()}
        x0, y0, x1, y1 = np.rint(box(2)).astype(int).clip(0)
        for name, part in {"brightest cluster in the box": np.s_[y0:y1, x0:x1], "brightest cluster": np.s_[:]}.items():
            row[name] = dice(extreme_cluster(film[part], fcm([film[part]])[0].labels, "brightest"), truth[part])
        rows.append(row)
    table = pd.DataFrame(rows)
    parts = {"tuning (13)": table[::2], "held out (12)": table[1::2], "all": table}
    return pd.DataFrame({name: part.mean() for name, part in parts.items()}).reset_index(names="mark")


if __name__ == "__main__":
    for name in sys.argv[1:] or ["starts", "art", "masses"]:
        make = {"starts": starts, "art": art, "masses": masses}[name]
        print(make().to_markdown(index=False, floatfmt=".4g"), end="\n\n", flush=True)
