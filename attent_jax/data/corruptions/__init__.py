"""The corruptions of ImageNet-C and CIFAR-C (Hendrycks and Dietterich 2019)."""
