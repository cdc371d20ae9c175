"""The U-Net that learns to outline cells."""
