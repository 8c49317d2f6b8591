/* Sixteen lanes, with AVX-512. */
#ifdef __x86_64__
#define LANES 16
#define COMPRESS compress_16
#define INSTRUCTIONS __attribute__((target("avx512f")))
#define EACH_LANE(f, x)                                                                                 \
    f(0, x), f(1, x), f(2, x), f(3, x), f(4, x), f(5, x), f(6, x), f(7, x), f(8, x), f(9, x), f(10, x), \
        f(11, x), f(12, x), f(13, x), f(14, x), f(15, x)
#include "lanes.h"
#endif
