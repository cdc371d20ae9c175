# Learns to outline cells from images with masks. Use its run with `segment run=`, or `features segmenter=`.
_target_: cytolab.models.unet.module.UNetModule
name: unet
workflow: cytolab.training.workflows.outlining.Outlining

backbone: resnet18.tv_in1k  # a convolutional timm model, of which the first four stages are used
pretrained: true
weights: null  # a local file, in place of the hub's
size: 96       # images are stretched to a square of this side
lr: 3.0e-3
batch_size: 8
duration: 1.0  # scales the epochs, which come from the data's size unless trainer.max_epochs is set
