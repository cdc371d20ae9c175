defaults:
  - default
  - _self_

# One model over all the GPUs of num_nodes machines. model.batch_size is each device's.
strategy: ddp
devices: auto
num_nodes: 1
