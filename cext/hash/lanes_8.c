/* Eight lanes, with AVX2. */
#ifdef __x86_64__
#define LANES 8
#define COMPRESS compress_8
#define INSTRUCTIONS __attribute__((target("avx2")))
#define EACH_LANE(f, x) f(0, x), f(1, x), f(2, x), f(3, x), f(4, x), f(5, x), f(6, x), f(7, x)
#include "lanes.h"
#endif
