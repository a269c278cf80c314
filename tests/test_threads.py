from threadpoolctl import threadpool_limits

from fedids.threads import one_thread


def threads():
    return {library["num_threads"] for library in one_thread._blas.info()}


def test_the_limit_outlasts_a_holder_that_came_first_and_left_first():
    def scan():
        with one_thread:
            yield

    with threadpool_limits(2, user_api="blas"):
        before, early = threads(), scan()
        next(early)
        with one_thread:
            early.close()
            assert threads() == {1}
        assert threads() == before
