# @package _global_
# Two batches, to see that data and settings work before a long run.
trainer:
  max_epochs: 1
  limit_train_batches: 2
