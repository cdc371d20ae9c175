"""Fuzzy c-means and Fuzzy ART against their fastest peers: `python -m benchmarks.fuzzy [cuda]`.

Needs artlib, and `pip install --no-deps fuzzy-c-means==2.3.1 typer`, since that pins a NumPy it does not need.
"""

import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from skimage import data

from benchmarks.harness import Timing, data_folder, fastest, run_cytolab
from cytolab.data.reading.images import read_pixels
from cytolab.models import FuzzyART, FuzzyCMeans
from cytolab.segmentation.fuzzy import ARTSegmenter

ALPHA = 1e-3


def timings(device: str = "cpu") -> Iterator[Timing]:
    """The product is given the pixels as they are read; the peers' conversions to float are not timed."""
    film = read_pixels(data_folder() / "mias/images/mdb091.png")
    photos = [read_pixels(path) for path in sorted((data_folder() / "bsds/images").iterdir())]
    colours = {"histology": data.immunohistochemistry(), "photograph": cv2.resize(photos[14], (512, 512))}
    yield from _command(film, device)
    yield from _fcm(film, colours["histology"], device)
    yield from _art(colours, photos, device)


def _fcm(film: np.ndarray, colour: np.ndarray, device: str) -> Iterator[Timing]:
    from fcmeans import FCM

    random = np.random.default_rng(1)
    floats = random.normal(size=(200_000, 16)) + random.normal(0, 2, (8, 16))[random.integers(8, size=200_000)]
    cases = [
        ("FCM, 1024² 8-bit grey, c=4", film.reshape(-1, 1), 4, ("random", "pso_ga"), "1000×"),
        ("FCM, 512² RGB, c=4", colour.reshape(-1, 3), 4, ("random", "pso_ga"), "30×"),
        ("FCM, 200,000 × 16 floats, c=8", floats, 8, ("k-means++",), "5×"),
    ]
    for work, rows, clusters, starts, target in cases:
        peer, converted = FCM(n_clusters=clusters, random_state=0), rows.astype(float)
        peer_seconds = fastest(partial(peer.fit, converted), 1)
        for init in starts:
            model = FuzzyCMeans(clusters, init=init, device=device)
            seconds = fastest(partial(model.fit, rows), 5)
            theirs = FuzzyCMeans(clusters, init=peer.centers, max_iter=0).fit(rows).score(rows)
            note = f"{model.n_iter_} iterations; J is {model.score(rows) / theirs:.4f} of the peer's"
            yield Timing(f"{work}, {init} start", seconds, "fuzzy-c-means", peer_seconds, target, note)


def _art(colours: dict[str, np.ndarray], photos: list[np.ndarray], device: str) -> Iterator[Timing]:
    from artlib.optimized.backends.cpp.FuzzyART import FuzzyART as Artlib

    def coded(image: np.ndarray) -> np.ndarray:
        rows = image.reshape(-1, 3) / 255
        return np.hstack([rows, 1 - rows])

    cases = [
        ("β=1, ρ=0.9", 0.9, 1.0, "classic", "4×"),
        ("β=1, ρ=0.75", 0.75, 1.0, "classic", "2×"),
        ("β=0.1, ρ=0.9", 0.9, 0.1, "classic", ""),
        ("β=0.1, ρ=0.75", 0.75, 0.1, "classic", ""),
        ("improved rule, δ=1.5e-6, ρ=0.75", 0.75, 1.5e-6, "improved", "1×"),
    ]
    for work, rho, rate, rule, target in cases:
        for name, image in colours.items():
            peer, model = Artlib(rho, ALPHA, rate), FuzzyART(rho, ALPHA, rate, rule, rate, device=device)
            repeats = 3 if rho < 0.9 else 1
            peer_seconds = fastest(partial(peer.fit, coded(image)), repeats)
            seconds = fastest(partial(model.fit, image.reshape(-1, 3)), repeats)
            differing = np.count_nonzero(model.labels_ != peer.labels_)
            note = f"{differing} labels differ" if rule == "classic" else "the peer runs the classic rule at that rate"
            yield Timing(f"Fuzzy ART, 512² RGB {name}, {work}", seconds, "artlib (C++)", peer_seconds, target, note)
    tiles = [photo[y : y + 180, x : x + 180].copy() for photo in photos[4:] for y in (0, 140) for x in (0, 140)]
    for work, rho, rate, _, _ in cases[:4]:
        peers = [Artlib(rho, ALPHA, rate) for _ in tiles]
        peer_seconds = sum(fastest(partial(peer.fit, coded(tile)), 2) for peer, tile in zip(peers, tiles, strict=True))
        segmenter = ARTSegmenter(rho=rho, alpha=ALPHA, beta=rate, device=device)
        seconds, pairs = fastest(partial(segmenter, tiles), 2), zip(segmenter(tiles), peers, strict=True)
        note = f"{sum(np.count_nonzero(own.labels.ravel() != peer.labels_) for own, peer in pairs)} labels differ"
        yield Timing(
            f"Fuzzy ART, {len(tiles)} images of 180², {work}", seconds, "artlib (C++)", peer_seconds, "2×", note
        )


def _command(film: np.ndarray, device: str) -> Iterator[Timing]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        large = cv2.resize(film.astype(np.uint16) * 255, (4500, 6000))
        large += np.random.default_rng(0).integers(256, size=large.shape, dtype=np.uint16)
        cv2.imwrite(str(folder / "large.png"), large)
        cv2.imwrite(str(folder / "small.png"), film[400:464, 400:464])

        def segment(path: Path) -> tuple[float, float]:
            settings = ["model=fcm_pso_ga", "model.mammogram=true", f"model.device={device}"]
            return run_cytolab("segment", *settings, f"input={path}", f"output={folder}/{path.stem}-out")

        start_up = segment(folder / "small.png")[0]
        yield Timing("`segment model=fcm_pso_ga`, one 64² image: the start-up", start_up)
        seconds, memory = segment(folder / "large.png")
        note = f"at most {memory:.2f} GB with the start-up; reading and writing included"
        yield Timing(
            "the same, 27-megapixel 16-bit film, less start-up", seconds - start_up, "", None, "3 s, 1.5 GB", note
        )
        yield Timing("the same, 25 films of 1024², less start-up", segment(data_folder() / "mias/images")[0] - start_up)


if __name__ == "__main__":
    for row in timings(*sys.argv[1:]):
        ratio = f", {row.peer_seconds / row.seconds:.2f}× {row.peer}" if row.peer_seconds else ""
        print(f"{row.work}: {row.seconds:.4f} s{ratio} (target: {row.target or 'none'}) {row.note}", flush=True)
