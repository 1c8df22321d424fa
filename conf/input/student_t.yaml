# Independent Student-t entries, scaled to variance 1/d0.
kind: student_t
dof: 5  # above 2; up to 4 the largest eigenvalues are unbounded as n grows
