import re

import numpy as np
import pandas as pd
import pytest
import torch

from cytolab.errors import CytolabError
from cytolab.models.anfis.learner import ANFISLearner
from cytolab.models.anfis.rule_base import clustered_rules

GRADES = ["normal", "mild dysplasia", "moderate dysplasia", "severe dysplasia"]
RULES = """
terms:
  Narea: {no: {centre: 20, width: 10, slope: 2}, large: {centre: 200, width: 100}}
rules:
  - {if: {Narea: no}, then: normal}
  - {if: {Narea: large}, then: severe dysplasia}
"""


@pytest.fixture
def cells():
    grade = np.arange(200) % 4
    means = np.array([[20, 60, 1], [200, 140, 1], [200, 100, 1], [200, 60, 1]])[grade]
    values = means * np.random.default_rng(0).lognormal(0, [0.1, 0.04, 1], (200, 3))
    return pd.DataFrame(values, columns=["Narea (µm²)", "Ncol", "other"]), np.array(GRADES)[grade]


@pytest.mark.parametrize("epochs", [0, 5])
def test_the_thesis_rules_grade_cells_as_written_and_once_trained(cells, epochs):
    network = ANFISLearner(source="thesis", order=0, membership="bell", epochs=epochs).fit(*cells)
    assert (network.predict(cells[0]) == cells[1]).mean() > 0.98
    assert re.match(r"Rule 1: IF Narea \(µm²\) is small .* AND Ncol is dark .* THEN normal", network.rules_text()[0])
    deciding = network.deciding_rules(cells[0][:4])
    assert [line[:6] for line in deciding] == ["rule 1", "rule 2", "rule 3", "rule 4"]
    panels = network.membership_figure().axes
    assert [[line.get_label() for line in axes.lines] for axes in panels] == [
        ["small", "large"],
        ["dark", "medium", "bright"],
    ]


def test_an_experts_numbers_are_in_the_inputs_own_units(cells, tmp_path):
    (tmp_path / "rules.yaml").write_text(RULES)
    network = ANFISLearner(source=str(tmp_path / "rules.yaml"), membership="bell", epochs=0).fit(*cells)
    x, found = network.membership_figure().axes[0].lines[0].get_data()
    np.testing.assert_allclose(found, 1 / (1 + ((np.array(x) - 20) / 10) ** 4), atol=1e-4)
    assert "is large (about 200)" in network.rules_text()[1]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("{Narea: large}", "{Narea: huge}", "rule 2: there is no term of Narea called 'huge'; use one of no, large"),
        ("{Narea: large}", "{Ncol: dark}", "add it under `terms`"),
        ("then: normal", "then: fine", "rule 1: there is no class called 'fine'"),
        ("then: normal", "than: normal", "rule 1 is malformed"),
        (", then: normal", "", "every rule needs a `then`"),
        ("  Narea: {no", "  Size: {no", "no input called 'Size'"),
        ("width: 10,", "width: 0,", "terms of Narea are malformed"),
        ("centre: 20,", "centre: big,", "terms of Narea are malformed"),
        ("rules:", "laws:", "has no rules"),
        ("rules:", "rules: [", "is not YAML"),
    ],
)
def test_a_faulty_file_is_refused(cells, tmp_path, old, new, message):
    (tmp_path / "rules.yaml").write_text(RULES.replace(old, new))
    with pytest.raises(CytolabError, match=re.escape(message)):
        ANFISLearner(source=str(tmp_path / "rules.yaml"), epochs=0).fit(*cells)


def test_the_printed_equations_are_the_model(cells):
    table = cells[0].set_axis(["area", "light", "other"], axis=1)
    network = ANFISLearner(rules=3).fit(table, cells[1])
    assert network.scaler.knee.any()
    rows = torch.tensor(table[:3].to_numpy(np.float32))
    for place, shares in enumerate(network.layer.shares(network.scaler(rows)).detach().numpy()):
        variables = {"asinh": np.arcsinh, **table.iloc[place]}
        conclusions = [line.split(" THEN ")[1].split("; ") for line in network.rules_text(full=True)]
        outputs = [[eval(equation.split(" = ")[1], variables) for equation in rule] for rule in conclusions]
        np.testing.assert_allclose(shares @ outputs, network(rows)[place].detach(), atol=0.02)


@pytest.mark.parametrize(("inputs", "count"), [(20, "3^20 = 3,486,784,401 rules"), (2000, "3^2000 rules")])
def test_a_grid_too_large_is_refused_with_its_rule_count(inputs, count):
    x = np.random.default_rng(0).normal(size=(20, inputs))
    with pytest.raises(CytolabError, match=re.escape(count)):
        ANFISLearner(source="grid", terms=3).fit(x, x[:, 0] > 0)


def test_clusters_stay_apart_in_many_dimensions():
    torch.manual_seed(0)
    means = 0.5 * torch.randn(3, 500)
    centres = clustered_rules(means.repeat(50, 1) + torch.randn(150, 500), 3, seed=0).centres
    assert torch.pdist(centres).min() > 0.5 * torch.pdist(means).min()
