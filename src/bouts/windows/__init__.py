"""The stages that divide a recording into windows, and the augmentation of windows."""
