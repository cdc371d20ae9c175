"""The Herlev Pap-smear set (Jantzen, Norup, Dounias and Bjerregaard, 2005): its download and its groups."""

import http.client
import shutil
import urllib.request
import zipfile
from dataclasses import dataclass
from pathlib import Path

from ..errors import CytolabError
from ..storage import cached
from .data_sets import DataSet, TableDataSet
from .reading.sources import open_root
from .samples import Samples


@dataclass(frozen=True)
class Herlev(DataSet):
    url: str = ""

    def locate(self) -> Path:
        return super().locate() if self.root else open_root(cached("downloads/smear2005.zip", self._download))

    def read(self, root: Path, labelled: bool) -> Samples:
        samples = super().read(root, labelled)
        if "group" in samples.table:
            return samples
        # Cells whose names share the first number come from one place on a slide.
        return samples.having(group=samples.table["image"].str.rpartition("/")[2].str.partition("-")[0])

    def _download(self, target: Path) -> None:
        print(f"Downloading Herlev from {self.url}", flush=True)
        try:
            with urllib.request.urlopen(self.url, timeout=30) as response, target.open("wb") as stream:
                shutil.copyfileobj(response, stream)
            with zipfile.ZipFile(target) as archive:
                if archive.testzip():
                    raise zipfile.BadZipFile("it is damaged")
        except (OSError, http.client.HTTPException, zipfile.BadZipFile) as error:
            raise CytolabError(
                f"Herlev cannot be downloaded from {self.url} ({error}); get that zip elsewhere and set data.root to it"
            ) from None


@dataclass(frozen=True)
class HerlevSheet(Herlev, TableDataSet):
    """The published sheet of 20 features, grouped like the images."""
