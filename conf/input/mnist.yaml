# MNIST (LeCun, Cortes and Burges), from its idx files.
kind: mnist
folder: null  # where the files are; null is the user's cache folder
download: false  # true fetches missing files into the folder and verifies their checksums
url: null  # a mirror to fetch them from
classes: null  # the labels to keep; null is all
