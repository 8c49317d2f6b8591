/* Four lanes, which any processor has or the compiler makes up. */
#define LANES 4
#define COMPRESS compress_4
#define INSTRUCTIONS
#define EACH_LANE(f, x) f(0, x), f(1, x), f(2, x), f(3, x)
#include "lanes.h"
