"""A ResNet, or any other backbone, fine-tuned on images."""
