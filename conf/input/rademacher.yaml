# Independent entries, each +1/sqrt(d0) or -1/sqrt(d0).
kind: rademacher
