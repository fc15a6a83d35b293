"""PyTorch modules: super-resolution networks, GAN discriminators, VGG19 and the two line recognizers."""
