import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from planted import SEED
from scipy import sparse

from recsys.kernels.products import combine, gram, multiply


@given(rows=st.integers(0, 40), depth=st.sampled_from([1, 5, 66, 1100]), columns=st.integers(1, 600))
def test_products_equal_numpys(rows, depth, columns):
    rng = np.random.default_rng(SEED)
    left, right = (rng.integers(-2, 3, shape).astype(np.float32) for shape in ((rows, depth), (depth, columns)))
    np.testing.assert_equal(multiply(left, right), left @ right)
    np.testing.assert_equal(combine(sparse.csr_array(left), right), left @ right)
    np.testing.assert_equal(gram(sparse.csr_array(left.T)), np.tril(left @ left.T))
