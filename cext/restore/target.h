/* The target of a restore: a directory that is made equal to a table of entries. The stages, in order:
 *
 *   target_start      checks the table and lays it out as a listing, which guides a walk of the directory
 *   target_reconcile  decides from that walk and the stat cache what to keep, create, compare or remove
 *   target_compare    reads what may or may not differ                                 (many threads)
 *   target_settle     turns the comparison into actions; nothing has been changed up to here
 *   target_remove     deletes what does not belong
 *   target_prepare    makes directories, links and devices, and sizes files            (many threads)
 *   target_plan       groups the missing extents by frame
 *   target_write      writes one frame into its files, and finishes those it completes (many threads)
 *   target_link       makes hard links
 *   target_close      gives directories their metadata                                 (many threads)
 *   target_finish     does the same for those that had to wait, and completes the next stat cache
 *
 * A stage starts only once every thread has left the one before.
 */
#ifndef VHS_TARGET_H
#define VHS_TARGET_H

#include "../chunk/batch.h"
#include "../fs/xattrs.h"
#include "../scan/walk.h"

enum action {
    ACTION_CREATE,
    ACTION_KEEP,
    ACTION_UPDATE, /* In place. Until `target_settle`, it means that the entry is to be compared. */
    ACTION_LINK,
    ACTION_SKIP, /* Not ours to touch, or not possible for this user. */
};

/* The state of one wanted entry. */
struct slot {
    uint32_t parent;
    uint32_t found;  /* The walk's node at this path, if it stays until this entry is dealt with. */
    uint32_t leader; /* The first entry of its link group. */
    uint32_t links;  /* For a leader: how many of the group's paths already lead to its inode. */
    _Atomic uint32_t unwritten;
    uint8_t action;
    bool same_data;  /* Known without reading. */
    bool other_data; /* Known to differ without reading. */
    bool vouched;    /* What `present` has of it before the comparison needs none. */
    bool has_donor;  /* A file to create, which is compared with its donor, and then cloned from it. */
    bool on_disk;    /* A file that is to be written exists. */
    bool relinked;   /* A leader whose ctime new links have moved. */
    _Atomic bool data_differs, metadata_differs, data_in_holes, unusable, has_writer;
    _Atomic bool open_for_changes; /* A directory, which then needs its metadata set again. */
};

struct donor {
    uint32_t entry;
    int fd; /* Borrowed. */
    int64_t ctime;
};

struct removal {
    uint64_t key;
    uint32_t key_length;
    uint32_t parent; /* A wanted entry, or NO_INDEX. */
    bool is_directory;
};

/* What could not be restored, for lack of rights or of support in the file system. */
enum omission { OMITTED_OWNER, OMITTED_XATTRS, OMITTED_DEVICE, OMITTED_MODE, OMITTED_TIME, OMISSIONS };

struct target {
    const struct table *wanted; /* Borrowed, like `walk`. */
    bool single_file;           /* The top directory is somebody else's: only its one child is ours. */
    bool spares_holders;        /* So are the directories that exist and are marked NODE_PARTIAL. */
    struct listing result;      /* Node i is entry i. */
    struct walk *walk;
    struct origin *origin;
    bool onto_device, on_paged_ext4;
    uid_t user;
    gid_t group;
    int64_t read_after;
    uint64_t files_to_compare;

    struct array slots;
    struct array present; /* A byte for each extent: whether the file has it already. */
    struct array removals, removal_keys, donors;

    struct array by_frame;     /* The missing extents' indices. */
    struct array frame_starts; /* Where each frame's are in `by_frame`, and then its length. */
    struct array frame_order;  /* The frames that have any, by pack and offset. */
    uint64_t bytes_to_write;

    _Atomic uint64_t bytes_compared, bytes_written, omitted[OMISSIONS];
    pthread_mutex_t lock; /* Guards the position of the current stage. */
    uint32_t next, next_extent;
};

static inline bool needs_reading(const struct slot *slot) { return !slot->same_data && !slot->other_data; }
static inline struct slot *target_slot(const struct target *target, size_t index) {
    return ARRAY_ITEMS(target->slots, struct slot) + index;
}
/* Whether its directory is left as it is, and so may hand down a default ACL. */
static inline bool target_may_inherit(const struct target *target, size_t index) {
    return target_slot(target, target_slot(target, index)->parent)->action == ACTION_SKIP;
}
static inline struct bytes target_key(const struct target *target, size_t index) {
    return entry_key(target->wanted, table_entry(target->wanted, index));
}
static inline struct bytes removal_key(const struct target *target, const struct removal *removal) {
    return bytes_of(target->removal_keys.data + removal->key, removal->key_length);
}

/* `target` is zeroed but for its first three fields. */
bool target_start(struct target *target, struct failure *failure);
/* `had` is the manifest that the walk's stat cache describes, or NULL. */
bool target_reconcile(struct target *target, struct walk *walk, const struct table *had,
                      struct failure *failure);
bool target_compare(struct target *target, const struct hasher *hasher, struct batch *batch, bool *more,
                    struct failure *failure);
void target_settle(struct target *target);
bool target_remove(struct target *target, bool *more, struct failure *failure);
bool target_prepare(struct target *target, struct batch *batch, bool *more, struct failure *failure);
bool target_plan(struct target *target, struct failure *failure);
struct extent_run {
    const uint32_t *at, *end;
};
/* The indices of the extents that are needed of a frame. */
struct extent_run target_extents(const struct target *target, uint32_t frame);
/* Checks the chunks that are needed of a frame against their IDs. It goes before `target_write`. */
bool target_check(const struct target *target, uint32_t frame, const uint8_t *plain,
                  const struct hasher *hasher, struct batch *batch, struct failure *failure);
bool target_write(struct target *target, uint32_t frame, const uint8_t *plain, struct batch *batch,
                  struct failure *failure);
bool target_link(struct target *target, struct batch *batch, struct failure *failure);
bool target_close(struct target *target, struct batch *batch, bool *more, struct failure *failure);
bool target_finish(struct target *target, struct batch *batch, struct failure *failure);
void target_free(struct target *target);

enum { SKETCH_SIZE = 24 };
/* The least hashes of an image's chunks and their places. Similar images share most. Returns the count. */
size_t image_sketch(const struct table *table, const struct entry *entry, uint32_t sketch[SKETCH_SIZE]);
/* Before `target_compare`, offers a file from which to clone a regular file that is to be created. */
bool target_set_donor(struct target *target, uint32_t index, int fd);
/* How much of a file's data did not have to be written. */
uint64_t target_present_bytes(const struct target *target, uint32_t index, uint64_t *total);

/* Shared by the stages. */

const struct donor *target_donor(const struct target *target, uint32_t index);
/* Makes the empty `fd` what the donor was when it was compared. If this fails, `fd` may hold anything. */
bool target_clone(struct target *target, uint32_t index, int fd);

#define REPLACED_MEANWHILE "another process replaced it during the restore"

/* Opens an existing entry without following it. Returns -1 with errno set on failure. */
int target_open(const struct target *target, uint32_t index, struct cursor *cursor, int flags);
/* Gives an open entry its metadata and notes the outcome in its node. `fresh` says that it was just made. */
bool target_set_metadata(struct target *target, uint32_t index, struct inode inode, bool fresh,
                         struct batch *batch, struct failure *failure);
/* The mode to make an entry with: its own where that is safe and lets us finish it. */
mode_t target_first_mode(const struct target *target, const struct entry *entry);
/* Makes a range read as zeros. Returns 0 or an errno. */
int zero_range(int fd, uint64_t offset, uint64_t length);
/* Whether a range holds anything but holes or, if `buffer` is given, anything but zeros. */
bool range_has_data(int fd, uint64_t offset, uint64_t end, uint8_t *buffer, size_t size);

#endif
