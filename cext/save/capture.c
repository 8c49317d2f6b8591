#include "../scan/changes.h"
#include "capture_entry.h"

enum { ENTRIES_A_BATCH = 2048 };

struct job {
    uint32_t node;
    uint32_t leader; /* The edit that reads this inode for it, or NO_INDEX. */
    bool settled, is_confined;
};

struct confinement {
    uint32_t edit;
    struct bytes ranges;
};

static struct job *job_of(const struct capture *capture, uint32_t edit) {
    return ARRAY_ITEMS(capture->jobs, struct job) + edit;
}

struct node *capture_node(const struct capture *capture, uint32_t edit) {
    return listing_node(&capture->walk->found, job_of(capture, edit)->node);
}

static bool needs_data(const struct capture *capture, uint32_t edit) {
    return !job_of(capture, edit)->settled && job_of(capture, edit)->leader == NO_INDEX &&
           !(table_entry(capture->edits, edit)->flags & ENTRY_SAME_DATA) &&
           S_ISREG(capture_node(capture, edit)->mode);
}

static int compare_links(const void *x, const void *y, void *capture) {
    uint32_t i = *(const uint32_t *)x, j = *(const uint32_t *)y;
    const struct node *a = capture_node(capture, i), *b = capture_node(capture, j);
    if (a->inode != b->inode) return a->inode < b->inode ? -1 : 1;
    if (a->device != b->device) return a->device < b->device ? -1 : 1;
    return (i > j) - (i < j);
}

static bool choose_leaders(struct capture *capture) {
    struct array links = {0};
    for (uint32_t edit = 0; edit < table_count(capture->edits); edit++)
        if (table_entry(capture->edits, edit)->link_count && needs_data(capture, edit))
            array_append(&links, &edit, sizeof edit);
    uint32_t *edits = ARRAY_ITEMS(links, uint32_t), count = ARRAY_COUNT(links, uint32_t);
    if (count) qsort_r(edits, count, sizeof *edits, compare_links, capture);
    for (uint32_t index = 1, first = 0; index < count; index++) {
        if (nodes_same_stat(capture_node(capture, edits[first]), capture_node(capture, edits[index])))
            job_of(capture, edits[index])->leader = edits[first];
        else
            first = index;
    }
    bool done = !links.failed;
    array_free(&links);
    return done;
}

bool capture_start(struct capture *capture, struct failure *failure) {
    capture->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    capture->changed = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    struct array nodes = {0};
    bool done = changes_collect(capture->walk, capture->edits, &nodes, failure);
    uint32_t count = table_count(capture->edits);
    for (uint32_t edit = 0; done && edit < count; edit++) {
        uint32_t node = ARRAY_ITEMS(nodes, uint32_t)[edit];
        struct job job = {node, NO_INDEX, node == NO_INDEX, false};
        done = array_append(&capture->jobs, &job, sizeof job);
    }
    array_free(&nodes);
    if (!done || !choose_leaders(capture)) return fail_memory(failure);
    for (uint32_t edit = 0; edit < count; edit++)
        if (needs_data(capture, edit))
            capture->files_to_read++, capture->bytes_to_read += capture_node(capture, edit)->size;
    capture->read_after = file_clock_pass(capture->walk->newest_ctime);
    source_expect_reads(&capture->walk->source, capture->files_to_read);
    return true;
}

bool capture_spare(struct capture *capture, uint32_t edit, uint64_t size) {
    if (!needs_data(capture, edit) || capture_node(capture, edit)->size != size) return false;
    table_entry(capture->edits, edit)->flags |= ENTRY_SAME_DATA;
    capture->bytes_to_read -= size;
    return true;
}

bool capture_confine(struct capture *capture, uint32_t edit, struct bytes ranges) {
    struct confinement confinement = {edit, ranges};
    return job_of(capture, edit)->is_confined =
               needs_data(capture, edit) &&
               array_append(&capture->confined, &confinement, sizeof confinement);
}

struct bytes capture_confinement(const struct capture *capture, uint32_t edit) {
    if (!job_of(capture, edit)->is_confined) return (struct bytes){0};
    const struct confinement *each = ARRAY_ITEMS(capture->confined, struct confinement);
    while (each->edit != edit) each++;
    return each->ranges;
}

/* Takes as many edits as should fill a batch. The caller holds the lock. */
static uint32_t take_edits(struct capture *capture) {
    uint32_t first = capture->next, count = table_count(capture->edits);
    for (uint64_t bytes = 0; capture->next < count && capture->next - first < ENTRIES_A_BATCH;
         capture->next++) {
        if (!needs_data(capture, capture->next)) continue;
        uint64_t size = capture_node(capture, capture->next)->size;
        if (size <= WHOLE_FILE_LIMIT && (bytes += size) > BATCH_SIZE) break;
    }
    return capture->next;
}

static bool read_edits(struct capture *capture, uint32_t first, uint32_t end, struct batch *batch,
                       struct failure *failure) {
    for (uint32_t edit = first; edit < end; edit++) {
        struct job *job = job_of(capture, edit);
        bool too_large = false;
        if (job->settled || job->leader != NO_INDEX) continue;
        job->settled = true;
        if (!capture_entry(capture, edit, batch, &too_large, failure)) return false;
        if (!too_large) continue;
        pthread_mutex_lock(&capture->lock);
        bool added = array_append(&capture->deferred, &edit, sizeof edit);
        pthread_cond_broadcast(&capture->changed);
        pthread_mutex_unlock(&capture->lock);
        if (!added) return fail_memory(failure);
    }
    return true;
}

/* Done before a stream is passed on, so that each file's extents are in order. The caller holds the lock. */
static bool add_extents(struct table *edits, struct batch *batch) {
    size_t count = batch_count(batch), first = table_extent_count(edits);
    if (first + count >= NO_INDEX || !array_extend(&edits->extents, count * sizeof(struct extent)))
        return false;
    for (size_t index = 0; index < count; index++) {
        struct span *span = batch_span(batch, index);
        struct extent *extent = table_extent(edits, first + index);
        extent->offset = span->offset;
        extent->length = extent->chunk_length = span->length;
        extent->entry = span->item;
        span->item = first + index;
    }
    return true;
}

static bool pop(struct array *array, void *item, size_t size) {
    if (!array->size) return false;
    memcpy(item, array->data + (array->size -= size), size);
    return true;
}

static bool has_work(const struct capture *capture) {
    return capture->streams.size || capture->deferred.size || capture->next < table_count(capture->edits);
}

bool capture_fill(struct capture *capture, struct batch *batch, bool *more, struct failure *failure) {
    if (!batch_begin(batch)) return fail_memory(failure);
    pthread_mutex_lock(&capture->lock);
    while (!capture->failed && !has_work(capture) && capture->running)
        pthread_cond_wait(&capture->changed, &capture->lock);
    if (!(*more = !capture->failed && has_work(capture))) {
        pthread_mutex_unlock(&capture->lock);
        return true;
    }
    /* Large files go first, so that few are open and none is left for last. */
    struct stream stream = {.fd = -1};
    uint32_t large = NO_INDEX, first = capture->next, end = first;
    if (!pop(&capture->streams, &stream, sizeof stream) && !pop(&capture->deferred, &large, sizeof large))
        end = take_edits(capture);
    capture->running++;
    pthread_mutex_unlock(&capture->lock);

    bool done = read_edits(capture, first, end, batch, failure) &&
                (large == NO_INDEX || stream_open(capture, large, batch, &stream, failure)) &&
                (stream.fd < 0 || stream_read(capture, &stream, batch, failure));
    cursor_close(&batch->cursor);

    pthread_mutex_lock(&capture->lock);
    done = done && add_extents(capture->edits, batch) &&
           (stream.fd < 0 || array_append(&capture->streams, &stream, sizeof stream));
    if (!done) stream_close(&stream);
    capture->failed |= !done;
    capture->running--;
    pthread_cond_broadcast(&capture->changed);
    pthread_mutex_unlock(&capture->lock);
    array_shed();
    return done || fail_memory(failure);
}

bool capture_next_round(struct capture *capture, bool *more, struct failure *failure) {
    struct table *edits = capture->edits;
    *more = false;
    for (uint32_t edit = 0; edit < table_count(edits); edit++) {
        struct job *job = job_of(capture, edit);
        if (job->settled) continue;
        struct node *node = capture_node(capture, edit);
        const struct node *read = capture_node(capture, job->leader);
        if (read->flags & NODE_DISTURBED) {
            job->leader = NO_INDEX;
            *more = true;
            continue;
        }
        struct entry *entry = table_entry(edits, edit), own = *entry;
        *entry = *table_entry(edits, job->leader);
        entry->key = own.key, entry->key_length = own.key_length;
        /* Each entry owns its blob, since shifting IDs changes blobs in place. */
        if (!array_reserve(&edits->blobs, entry->xattrs_length) ||
            !table_set_blob(edits, entry, bytes_of(NULL, 0), entry_xattrs(edits, entry)))
            return fail_memory(failure);
        node->flags |= read->flags & NODE_KNOWN;
        job->settled = true;
    }
    capture->next = 0;
    return true;
}

/* Batches finish in any order. A stable counting sort makes each entry's extents adjacent. */
bool capture_finish(struct capture *capture, struct failure *failure) {
    struct table *edits = capture->edits;
    uint32_t count = table_extent_count(edits), next = 0, previous = 0;
    bool in_order = true;
    for (uint32_t index = 0; index < count; index++) {
        uint32_t owner = table_extent(edits, index)->entry;
        table_entry(edits, owner)->extent_count++;
        in_order &= owner >= previous;
        previous = owner;
        array_shed_sometimes(index);
    }
    for (uint32_t edit = 0; edit < table_count(edits); edit++)
        table_entry(edits, edit)->first_extent = next += table_entry(edits, edit)->extent_count;
    struct array sorted = {0};
    if (!in_order && !array_reserve(&sorted, edits->extents.size)) return fail_memory(failure);
    for (uint32_t index = count; index-- > 0;) {
        const struct extent *extent = table_extent(edits, index);
        uint32_t place = --table_entry(edits, extent->entry)->first_extent;
        if (!in_order) ARRAY_ITEMS(sorted, struct extent)[place] = *extent;
        array_shed_sometimes(index);
    }
    if (!in_order) {
        sorted.size = edits->extents.size;
        array_free(&edits->extents);
        edits->extents = sorted;
    }
    for (uint32_t edit = 0; edit < table_count(edits); edit++) {
        uint32_t leader = job_of(capture, edit)->leader;
        if (leader == NO_INDEX) continue;
        table_entry(edits, edit)->first_extent = table_entry(edits, leader)->first_extent;
        table_entry(edits, edit)->extent_count = table_entry(edits, leader)->extent_count;
    }
    return true;
}

void capture_free(struct capture *capture) {
    for (struct stream stream; pop(&capture->streams, &stream, sizeof stream);) stream_close(&stream);
    array_free(&capture->streams);
    array_free(&capture->deferred);
    array_free(&capture->jobs);
    array_free(&capture->confined);
}
