# CIFAR-10 (Krizhevsky, Nair and Hinton), from cifar-10-binary.tar.gz or its .bin files.
kind: cifar10
folder: null  # where the files are; null is the user's cache folder
download: false  # true fetches missing files into the folder and verifies their checksums
url: null  # a mirror to fetch them from
classes: null  # the labels to keep; null is all
