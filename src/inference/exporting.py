"""A classifier as one ONNX graph, with its views, calibration and threshold inside."""

import json
import logging
import warnings
from pathlib import Path

import torch
from torch import Tensor, nn

from ..data.feeding.inputs import GraphInput
from ..storage import atomic
from .classifier import Classifier
from .members import Answering


class Graph(nn.Module):
    """Members that are fed the same thing share an input."""

    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        self.classifier = classifier
        self.inputs: dict[str, GraphInput] = {}
        feeds = [inputs.graph_input() for inputs in classifier.inputs]
        self.places = [self._place(feed) for feed in feeds]
        self.encoders = nn.ModuleList(feed.module for feed in feeds)
        self.sources = [classifier.inputs.index(member.inputs) for member in classifier.members]
        self.networks = nn.ModuleList(Answering(member, range(member.network.views)) for member in classifier.members)

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        encoded = [encoder(inputs[place]) for encoder, place in zip(self.encoders, self.places, strict=True)]
        answers = [network(encoded[source]) for network, source in zip(self.networks, self.sources, strict=True)]
        vote = self.classifier.mean_vote(answers)
        outputs = [self.classifier.probabilities(vote), vote.argmax(1)]
        if self.classifier.threshold is not None:
            outputs.append(self.classifier.flags(vote))
        if self.classifier.familiar is not None:
            strangeness = self.classifier.strangeness(torch.stack(answers))
            outputs += [strangeness, ~(strangeness <= 1)]
        return tuple(outputs)

    @property
    def output_names(self) -> list[str]:
        flags, knows = self.classifier.threshold is not None, self.classifier.familiar is not None
        return ["probabilities", "predicted", *["flagged"] * flags, *["strangeness", "unfamiliar"] * knows]

    def _place(self, feed: GraphInput) -> int:
        for place, known in enumerate(self.inputs.values()):
            if known.recipe == feed.recipe:
                return place
        namesakes = sum(known.name == feed.name for known in self.inputs.values())
        self.inputs[f"{feed.name}_{namesakes + 1}" if namesakes else feed.name] = feed
        return len(self.inputs) - 1


def export(classifier: Classifier, path: Path | str) -> None:
    graph = Graph(classifier).cpu().eval()
    batch = torch.export.Dim("batch")
    for noisy in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(noisy).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            graph,
            tuple(feed.example for feed in graph.inputs.values()),
            input_names=list(graph.inputs),
            output_names=graph.output_names,
            dynamic_shapes=(tuple({0: batch} for _ in graph.inputs),),
            verbose=False,
        )
    assert program is not None
    metadata = {
        "classes": classifier.classes.names,
        "normal": classifier.classes.normal,
        "threshold": classifier.threshold,
        "calibration": {"scale": classifier.scale, "bias": classifier.bias, "applied": True},
        "preprocessing": {name: feed.recipe for name, feed in graph.inputs.items()},
    }
    program.model.metadata_props.update({key: json.dumps(value) for key, value in metadata.items()})
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    with atomic(Path(path)) as draft:
        draft.write_bytes(program.model_proto.SerializeToString())
