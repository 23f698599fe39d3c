"""The lecture's algorithms in plain PyTorch, a file each.

Every file stands alone and needs only torch, so you can copy one out and change it.

Throughout, x is a batch of images with values in [0, 1], y holds their true labels, and model(x)
gives a row of logits for each image. Put the model in eval mode first. A sign such as §5.1 names
a section of the lecture.

Start with fgsm.py, and then read pgd.py. The arguments with defaults are there for variations, so
at first you can take each as its default. To give each image its own eps or alpha, pass a tensor
of shape (images, 1, 1, 1).
"""
