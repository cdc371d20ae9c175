"""The Lightning module around the training of ANFIS and of the BP network."""

from typing import Any

from lightning import LightningModule

from .learning_rule import Course


class CourseModule(LightningModule):
    """One Lightning step is one whole epoch: a step of these models costs far less than Lightning spends on one."""

    def __init__(self, course: Course) -> None:
        super().__init__()
        self.course = course
        self.automatic_optimization = False

    def training_step(self, batch: Any, batch_index: int) -> None:
        if not self.course.finished:  # it may be, when resumed from its last checkpoint
            self.log_dict(self.course.advance(), on_step=False, on_epoch=True, prog_bar=True, batch_size=1)
        # Lightning counts only the steps of its own optimisers towards max_steps.
        if self.course.finished or self.course.epoch == self.trainer.max_steps:
            self.trainer.should_stop = True

    def configure_optimizers(self) -> Any:
        """None for Lightning to hold: the course saves its own."""
        return []
