# Uniform on the unit sphere.
kind: sphere
