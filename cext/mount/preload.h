/* Preloading a decoded frame into the kernel's caches, which saves its reader two round trips a file. */
#ifndef VHS_PRELOAD_H
#define VHS_PRELOAD_H

#include "objects.h"

/* Has the kernel read most of what lies in a held frame, through the data layer's mount on `directory`.
 * Other threads must be serving that. What fails is left to the reader. False means out of memory. */
bool preload_frame(struct objects *objects, const struct frame *frame, const char *directory);

#endif
