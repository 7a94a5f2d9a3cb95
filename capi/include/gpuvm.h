// gpuvm: a GPU-resident bytecode virtual machine, for code that arrives at run time.
// cbindgen writes this file from capi/src. docs/c.md is the manual.
//
// Errors.  A call that can fail gives a gpuvm_status, and gpuvm_last_error then says why and where.
//   The process stays usable. A null pointer is an error, unless the call says what it means, and so
//   is a handle of the wrong kind. A call that fails sets the handle that it would have made to null.
//
// Ownership.  A call whose last parameter is a pointer to a handle makes one, and the caller owns it
//   until its _free, which accepts null. Handles may be freed in any order. Names, text and shapes
//   are copied; text is UTF-8. An array's memory is only borrowed: see gpuvm_args_bind. What a call
//   points the caller at belongs to the handle that it came from.
//
// Floats.  During a call, a printer's included, the thread is in the default floating-point mode.
//
// Threads.  Any number of threads may use a handle at once through a const pointer, so they may all
//   run one script. A call that takes a pointer which is not const needs that handle to itself.

#ifndef GPUVM_H
#define GPUVM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// A flag: a run may write the array. It takes an `out`, or is updated in place for an `inout`.
#define GPUVM_WRITABLE 1

// A flag: the address is in the primary context of the run's GPU, as those of cudaMalloc are.
#define GPUVM_ON_DEVICE 2

// How a call has ended.
typedef enum {
    GPUVM_OK = 0,
    // A bad script, formula, body or bytecode file.
    GPUVM_ERROR_COMPILE = 1,
    // An argument is null, missing, unknown, or of the wrong type or shape, and nothing has been written.
    // Or a stage would pass the memory budget, perhaps after earlier ones have run.
    GPUVM_ERROR_INPUT = 2,
    // The script did something that it must not. After this and the rest, results are unspecified.
    GPUVM_ERROR_TRAP = 3,
    GPUVM_ERROR_TIMEOUT = 4,
    GPUVM_ERROR_CANCELLED = 5,
    // There is no usable GPU, memory ran out, or the driver failed.
    GPUVM_ERROR_DEVICE = 6,
    // A fault in gpuvm itself, which is worth reporting.
    GPUVM_ERROR_INTERNAL = 7,
} gpuvm_status;

// The keyword of a declaration.
typedef enum {
    GPUVM_ROLE_IN = 0,
    GPUVM_ROLE_OUT = 1,
    GPUVM_ROLE_INOUT = 2,
    GPUVM_ROLE_PARAM = 3,
    // An `extern fn`. A table of them has one axis, and the type means nothing.
    GPUVM_ROLE_EXTERN = 4,
} gpuvm_role;

// Arguments by name, for any number of runs. To set a name again replaces what it had.
typedef struct gpuvm_args gpuvm_args;

// Compiled bodies for one `extern fn` of one script.
typedef struct gpuvm_bodies gpuvm_bodies;

// Stops the runs whose options have it. Once cancelled, it stays so.
typedef struct gpuvm_cancel gpuvm_cancel;

// The settings of a run. Wherever a call takes a const pointer to them, null stands for the defaults.
typedef struct gpuvm_options gpuvm_options;

// A run that has been submitted. Only `gpuvm_pending_finish` frees it, so no trap goes unseen. Keep
// one that was captured until after the last replay: to finish it waits for the whole GPU, which CUDA
// does not allow during a capture.
typedef struct gpuvm_pending gpuvm_pending;

// The results of a run, but for those that went to memory that was bound as writable.
typedef struct gpuvm_results gpuvm_results;

// A compiled script. Keep it between runs: it holds the kernels, and what has been learnt of them.
typedef struct gpuvm_script gpuvm_script;

// The type of an array's elements, from GPUVM_BOOL to GPUVM_F64.
typedef uint32_t gpuvm_dtype;

// Why a call has failed, and where. Later versions may add fields at the end.
typedef struct {
    gpuvm_status status;
    // Ready to show, with the place and any excerpts. Control characters in it are escaped.
    const char *message;
    // The script, library or body at fault, such as "model[3]", or else "".
    const char *file;
    // From 1, or 0 if there is none. Only a compile error has a column, which counts characters.
    size_t line;
    size_t column;
    // For a trap in a stage, the `item_ndim` loop variables of the lowest item that failed.
    const int64_t *item;
    size_t item_ndim;
} gpuvm_error;

// What runs a script's stages, such as GPUVM_TIER_AUTO. All give the same bits.
typedef uint32_t gpuvm_tier;

// Takes the text of each `print`, without a line end after it. The text lasts only during the call.
typedef void (*gpuvm_printer)(const char *line, void *user);

// A row-major array that gpuvm has made, as `gpuvm_args_bind` would take it.
typedef struct {
    const void *data;
    gpuvm_dtype dtype;
    // GPUVM_ON_DEVICE or 0.
    uint32_t flags;
    size_t ndim;
    const size_t *shape;
} gpuvm_array;

// An input, param, `extern fn` or result. A struct has one for each field, named "name.field".
typedef struct {
    const char *name;
    gpuvm_role role;
    gpuvm_dtype dtype;
    size_t ndim;
    // The size along each axis, or -1 where that is not fixed. A vector's components are a last axis.
    const int64_t *shape;
    // Whether it is a param that may be left out.
    bool has_default;
    // Whether it is a list. Its first size is then its capacity; see `gpuvm_results_length`.
    bool is_list;
} gpuvm_declaration;

// One byte, which must be 0 or 1.
#define GPUVM_BOOL 0

#define GPUVM_I8 1

#define GPUVM_U8 2

#define GPUVM_I16 3

#define GPUVM_U16 4

#define GPUVM_I32 5

#define GPUVM_U32 6

#define GPUVM_I64 7

#define GPUVM_U64 8

#define GPUVM_F32 9

#define GPUVM_F64 10

// Starts at once, moves to a GPU if that pays or the arrays are there, and compiles what stays hot.
#define GPUVM_TIER_AUTO 0

#define GPUVM_TIER_CPU 1

#define GPUVM_TIER_INTERP 2

#define GPUVM_TIER_JIT 3

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The library's version, such as "0.1.0".
const char *gpuvm_version(void);

// Makes an empty set of arguments.
gpuvm_status gpuvm_args_new(gpuvm_args **args);

// Gives a row-major, contiguous array by its address. It must have just the declared type, and a
// vec3[n] has the shape {n, 3}. With no axes, `shape` may be null. `flags` are GPUVM_WRITABLE and
// GPUVM_ON_DEVICE, or 0.
//
// Nothing is copied. Host memory must last, and be left alone, during each call that runs with these
// arguments, and device memory until that run, or its last replay, has ended. Earlier work on device
// memory must have ended, or be ahead on the options' stream.
gpuvm_status gpuvm_args_bind(gpuvm_args *args,
                             const char *name,
                             const void *data,
                             gpuvm_dtype dtype,
                             size_t ndim,
                             const size_t *shape,
                             uint32_t flags);

// The same for a `const DLTensor *` of any version of dlpack.h, on the host or a CUDA device. `flags`
// is GPUVM_WRITABLE or 0. The caller keeps the tensor, of which only the elements must last. It must
// have one lane. For a DLManagedTensorVersioned, pass its `dl_tensor` after checking its version, and its
// read-only flag, which this cannot see.
gpuvm_status gpuvm_args_bind_dlpack(gpuvm_args *args,
                                    const char *name,
                                    const void *tensor,
                                    uint32_t flags);

// Gives a param a number. A float type takes the nearest value, and any other only one that it holds
// exactly. In a formula it takes the type of the array beside it.
gpuvm_status gpuvm_args_set_float(gpuvm_args *args,
                                  const char *name,
                                  double value);

// The same for an integer.
gpuvm_status gpuvm_args_set_integer(gpuvm_args *args, const char *name, int64_t value);

// Gives an `extern fn` its bodies, which may then be freed.
gpuvm_status gpuvm_args_set_bodies(gpuvm_args *args, const char *name, const gpuvm_bodies *bodies);

// Asks for a result as a new array on the GPU. One that is neither bound nor asked for so becomes a
// new array on the host. `gpuvm_results_get` gives either. An `inout` is bound too, but not as writable.
gpuvm_status gpuvm_args_leave_on_device(gpuvm_args *args,
                                        const char *name);

// Takes back all that has been set or asked for under this name, if anything has.
gpuvm_status gpuvm_args_remove(gpuvm_args *args, const char *name);

void gpuvm_args_free(gpuvm_args *args);

// The error of the last call that failed on this thread. It is never null, and lasts until another
// call fails there, or the thread ends.
const gpuvm_error *gpuvm_last_error(void);

// Makes the defaults: GPUVM_TIER_AUTO, GPU 0, a stream that gpuvm keeps for the thread, and no limits.
gpuvm_status gpuvm_options_new(gpuvm_options **options);

// A GPU tier that is asked for by name, and is missing, is an error of the run.
gpuvm_status gpuvm_options_set_tier(gpuvm_options *options, gpuvm_tier tier);

// Which GPU, as cudaSetDevice numbers them.
gpuvm_status gpuvm_options_set_device(gpuvm_options *options, int device);

// Runs go on this CUstream or cudaStream_t, which must outlive them. As in CUDA, null is the legacy
// default stream.
gpuvm_status gpuvm_options_set_stream(gpuvm_options *options, void *stream);

// Permits approximations, so that tiers may differ.
gpuvm_status gpuvm_options_set_fast_math(gpuvm_options *options, bool is_allowed);

// The loop iterations that each item may run. UINT64_MAX is no limit.
gpuvm_status gpuvm_options_set_fuel(gpuvm_options *options, uint64_t fuel);

// The bytes that a run's results and scratch arrays may take. UINT64_MAX is no limit.
gpuvm_status gpuvm_options_set_memory(gpuvm_options *options, uint64_t bytes);

// The seconds that a run may take. INFINITY is no limit.
gpuvm_status gpuvm_options_set_timeout(gpuvm_options *options, double seconds);

// Null is no token. A run that has been submitted obeys it only while some call waits for that run.
gpuvm_status gpuvm_options_set_cancel(gpuvm_options *options, const gpuvm_cancel *cancel);

// Lines go to `printer`, on the thread of the call that runs the script; or if it is null, to
// standard output. It must not throw.
gpuvm_status gpuvm_options_set_printer(gpuvm_options *options, gpuvm_printer printer, void *user);

void gpuvm_options_free(gpuvm_options *options);

// Makes a token that has not been cancelled.
gpuvm_status gpuvm_cancel_new(gpuvm_cancel **cancel);

// Returns at once, and the runs end soon after with GPUVM_ERROR_CANCELLED. A signal handler may call it.
gpuvm_status gpuvm_cancel_request(const gpuvm_cancel *cancel);

void gpuvm_cancel_free(gpuvm_cancel *cancel);

// Describes the result `name`. The results may be freed while work on its device memory is queued.
gpuvm_status gpuvm_results_get(const gpuvm_results *results, const char *name, gpuvm_array *array);

// Gives the length of the result `name`, which is a list. Memory that was bound for it must have its
// capacity, and has so many elements at its start.
gpuvm_status gpuvm_results_length(const gpuvm_results *results,
                                  const char *name,
                                  size_t *length);

// Gives the highest tier that the run used.
gpuvm_status gpuvm_results_tier(const gpuvm_results *results, gpuvm_tier *tier);

void gpuvm_results_free(gpuvm_results *results);

// Gives the shape that a run would give the result `name`, or the error that it would give for its
// arguments. `shape` has space for `capacity` sizes, and `ndim` is set even if that is too few.
gpuvm_status gpuvm_result_shape(const gpuvm_script *script,
                                const gpuvm_args *args,
                                const gpuvm_options *options,
                                const char *name,
                                size_t *shape,
                                size_t capacity,
                                size_t *ndim);

// Runs a script, and returns when its results are ready. `results` may be null.
gpuvm_status gpuvm_run(const gpuvm_script *script,
                       const gpuvm_args *args,
                       const gpuvm_options *options,
                       gpuvm_results **results);

// The same for a formula, whose arrays broadcast as in NumPy. Its one result is called "result",
// which it cannot also read. Arguments that it does not name are ignored.
gpuvm_status gpuvm_eval(const char *formula,
                        const gpuvm_args *args,
                        const gpuvm_options *options,
                        gpuvm_results **results);

// As `gpuvm_run`, but returns once the run is queued on the options' stream, where later work sees
// its results. If that stream is being captured, the run is recorded into the graph. A run that has
// to be waited for, as docs/c.md says, gives its error here.
gpuvm_status gpuvm_submit(const gpuvm_script *script,
                          const gpuvm_args *args,
                          const gpuvm_options *options,
                          gpuvm_pending **pending);

// The same for a formula.
gpuvm_status gpuvm_submit_formula(const char *formula,
                                  const gpuvm_args *args,
                                  const gpuvm_options *options,
                                  gpuvm_pending **pending);

// Describes a result that is to be left on the GPU, for later work on the stream. Its memory lasts
// as long as `pending`, and then as the results that this gives; after an error, only for work that
// is queued already. `array->shape` lasts until the next call with `pending` that is not const.
gpuvm_status gpuvm_pending_get(const gpuvm_pending *pending, const char *name, gpuvm_array *array);

// Gives the run's error if it has failed by now, and does not wait. `is_done` may be null. For a run
// that was captured, the error is that of the first replay to fail since the last was given, and it is
// done only once its graph has been destroyed.
gpuvm_status gpuvm_pending_check(gpuvm_pending *pending,
                                 bool *is_done);

// Waits for the run, or for the whole GPU if it was captured, and then checks it.
gpuvm_status gpuvm_pending_wait(gpuvm_pending *pending);

// Stops the run unless it is done, and all later replays, and returns at once. To stop a run that another
// thread waits for, use a gpuvm_cancel.
gpuvm_status gpuvm_pending_cancel(const gpuvm_pending *pending);

// Waits, and frees `pending` however the run has ended. `results` may be null.
gpuvm_status gpuvm_pending_finish(gpuvm_pending *pending, gpuvm_results **results);

// Compiles a script. `name` stands for it in messages. `use` finds libraries from `folder`, and may
// read any file that the process can; if `folder` is null, it finds only the standard library.
gpuvm_status gpuvm_script_compile(const char *name,
                                  const char *source,
                                  const char *folder,
                                  gpuvm_script **script);

// Loads a .gs, .gasm or .gvm file.
gpuvm_status gpuvm_script_load(const char *path, gpuvm_script **script);

// Opens the `size` bytes of a .gvm file. `name` stands for it in messages.
gpuvm_status gpuvm_script_from_bytes(const char *name,
                                     const void *bytes,
                                     size_t size,
                                     gpuvm_script **script);

// Points at the script's `count` declarations, in order.
gpuvm_status gpuvm_script_declarations(const gpuvm_script *script,
                                       const gpuvm_declaration **declarations,
                                       size_t *count);

// Points at the compiler's warnings, ready to show, or else at "".
gpuvm_status gpuvm_script_warnings(const gpuvm_script *script, const char **warnings);

void gpuvm_script_free(gpuvm_script *script);

// Compiles `count` bodies for the `extern fn` called `name`: one for a single function, and any
// number for a table. Each is a formula or a { block }. `dialect` is null, "gplearn" or "operon".
gpuvm_status gpuvm_bodies_compile(const gpuvm_script *script,
                                  const char *name,
                                  const char *const *texts,
                                  size_t count,
                                  const char *dialect,
                                  gpuvm_bodies **bodies);

// As `gpuvm_script_warnings`.
gpuvm_status gpuvm_bodies_warnings(const gpuvm_bodies *bodies, const char **warnings);

void gpuvm_bodies_free(gpuvm_bodies *bodies);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* GPUVM_H */
