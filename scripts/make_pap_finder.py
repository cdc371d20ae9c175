"""Makes the Pap finder that ships with cytolab: `python scripts/make_pap_finder.py CRIC_FIELDS [RUN]`.

It learns the training part of fold 0, so that fold's test fields can score it. RUN is a finished run of that fold,
whose finder is then taken as it is.
"""

import sys
import tempfile
from pathlib import Path

from cytolab.config import configure
from cytolab.inference.fields.locating import finder_of
from cytolab.models import saving
from cytolab.models.finder.network import PAP_FINDER
from cytolab.training.workflow import Request, Workflow
from cytolab.training.workflows.screening import fit_finder

if len(sys.argv) > 2:
    finder = finder_of(sys.argv[2])
else:
    with tempfile.TemporaryDirectory() as folder:
        settings = {"data": "tct", "data.root": sys.argv[1], "data.merge": {"ASC-H": "HSIL", "SCC": "HSIL"}}
        workflow = Workflow.of(Request(*configure(settings | {"output": folder})))
        finder = fit_finder(workflow.folds[0], Path(folder), {})
finder.fields["credit"] = "Trained on CRIC Cervix (Rezende et al., Sci Data 8:151, 2021), CC BY 4.0"
saving.save(finder.half(), PAP_FINDER)
print(f"{PAP_FINDER}: {PAP_FINDER.stat().st_size / 1e6:.2f} MB")
