# Independent N(0, 1/d0) entries. grid.gamma0 sets n / d0, as for every synthetic input.
kind: gaussian
