"""kernel-app, with `speculate` off, as it is by default."""

from functools import partial

from side_by_side import with_kernel_app

ROUTE_CALLS, REVIEW_CALLS = with_kernel_app.ROUTE_CALLS, with_kernel_app.REVIEW_CALLS
desk = partial(with_kernel_app.desk, speculate=False)
studio = partial(with_kernel_app.studio, speculate=False)
