/* Quick copies of what a paused guest has changed, from which it is saved once it runs again.
 *
 * Both functions return 0 or an errno. A list of ranges is as in patch.h.
 */
#ifndef VHS_STAGE_H
#define VHS_STAGE_H

#include "patch.h"

/* Appends a range of the file for each page of a private mapping that is no longer the file's: one that is
 * anonymous, or swapped out. `pagemap` is the process's, and the mapping shows `shown` from `address`. */
int stage_private_pages(int pagemap, uint64_t address, struct range shown, struct array *ranges);
/* Copies ranges to their own offsets in `to`, from those plus `shift` in `from`, which may be a process's
 * memory. ENODATA means that `from` has ended. */
int stage_copy(int from, uint64_t shift, int to, struct bytes ranges);

#endif
