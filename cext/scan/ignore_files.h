/* The ignore files that a walk meets: finding them, reading them, and keeping them within their limits. */
#ifndef VHS_IGNORE_FILES_H
#define VHS_IGNORE_FILES_H

#include "scan.h"

/* Puts the directory's ignore file, if it has one, in front of its task's rules. Its names are listed. */
bool load_rules(struct scan *scan);
void free_ignore_files(struct walk *walk);

#endif
