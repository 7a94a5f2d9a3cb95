// Calls every function of gpuvm.h, rightly and wrongly. Run it from the repository's root.

#include <dlpack.h>
#include <fenv.h>
#include <gpuvm.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition) expect(condition, #condition, __LINE__)
#define OK(call) EXPECT((call) == GPUVM_OK)
#define FAILS(call, kind, words) EXPECT(has_failed(call, GPUVM_ERROR_##kind, words))

static void expect(bool is_true, const char *text, int line) {
    if (!is_true) {
        fprintf(stderr, "api.c:%d: %s\nlast error: %s\n", line, text, gpuvm_last_error()->message);
        exit(EXIT_FAILURE);
    }
}

static bool has_failed(gpuvm_status status, gpuvm_status expected, const char *words) {
    const gpuvm_error *error = gpuvm_last_error();
    return status == expected && error->status == expected && strstr(error->message, words);
}

static gpuvm_script *compile(const char *source) {
    gpuvm_script *script;
    OK(gpuvm_script_compile("test.gs", source, NULL, &script));
    return script;
}

static gpuvm_args *new_args(void) {
    gpuvm_args *args;
    OK(gpuvm_args_new(&args));
    return args;
}

static const char DIVIDE[] = "in x: i32[m, 3]; param k = 60; out y: i32[m, 3]; out total: i32\n"
                             "parallel r in 0..m, c in 0..3 { y[r, c] = k // x[r, c]; total += c }";
static const int32_t X[6] = {1, 2, 3, 4, 5, 6};
static const size_t SHAPE[2] = {2, 3};

static void declarations_and_shapes(void) {
    gpuvm_script *script = compile(DIVIDE);
    const gpuvm_declaration *all;
    size_t count, shape[2], ndim;
    OK(gpuvm_script_declarations(script, &all, &count));
    EXPECT(count == 4 && !strcmp(all[0].name, "x") && all[0].role == GPUVM_ROLE_IN);
    EXPECT(all[0].dtype == GPUVM_I32 && all[0].ndim == 2 && !all[0].has_default);
    EXPECT(all[0].shape[0] == -1 && all[0].shape[1] == 3);
    EXPECT(all[1].role == GPUVM_ROLE_PARAM && all[1].has_default && all[2].role == GPUVM_ROLE_OUT);

    gpuvm_args *args = new_args();
    FAILS(gpuvm_result_shape(script, args, NULL, "y", shape, 2, &ndim), INPUT, "`x`");
    OK(gpuvm_args_bind(args, "x", X, GPUVM_I32, 2, SHAPE, 0));
    FAILS(gpuvm_result_shape(script, args, NULL, "y", shape, 1, &ndim), INPUT, "has 2 axes");
    FAILS(gpuvm_result_shape(script, args, NULL, "y", NULL, 2, &ndim), INPUT, "`shape` is null");
    FAILS(gpuvm_result_shape(script, args, NULL, "x", shape, 2, &ndim), INPUT, "no result `x`");
    OK(gpuvm_result_shape(script, args, NULL, "y", shape, 2, &ndim));
    EXPECT(ndim == 2 && shape[0] == 2 && shape[1] == 3);
    gpuvm_args_free(args);
    gpuvm_script_free(script);
}

static void runs_and_submits(void) {
    gpuvm_script *script = compile(DIVIDE);
    gpuvm_args *args = new_args();
    gpuvm_results *results;
    gpuvm_pending *pending;
    gpuvm_array total;
    gpuvm_tier tier;
    int32_t y[6];
    bool is_done;
    OK(gpuvm_args_bind(args, "x", X, GPUVM_I32, 2, SHAPE, 0));
    OK(gpuvm_args_bind(args, "y", y, GPUVM_I32, 2, SHAPE, 0));
    FAILS(gpuvm_run(script, args, NULL, &results), INPUT, "read-only");
    EXPECT(!results);
    OK(gpuvm_args_bind(args, "y", y, GPUVM_I32, 2, SHAPE, GPUVM_WRITABLE));
    OK(gpuvm_run(script, args, NULL, NULL));
    EXPECT(y[0] == 60 && y[5] == 10);

    OK(gpuvm_args_set_float(args, "k", 0.5));
    FAILS(gpuvm_submit(script, args, NULL, &pending), INPUT, "cannot hold 0.5");
    OK(gpuvm_args_set_integer(args, "k", 120));
    OK(gpuvm_submit(script, args, NULL, &pending));
    OK(gpuvm_args_set_integer(args, "kk", 1));
    FAILS(gpuvm_run(script, args, NULL, NULL), INPUT, "no input or param `kk`");
    OK(gpuvm_args_remove(args, "kk"));
    OK(gpuvm_run(script, args, NULL, NULL));
    gpuvm_args_free(args);
    gpuvm_script_free(script);
    OK(gpuvm_pending_wait(pending));
    OK(gpuvm_pending_cancel(pending));
    OK(gpuvm_pending_check(pending, &is_done));
    FAILS(gpuvm_pending_get(pending, "y", &total), INPUT, "left on the GPU");
    OK(gpuvm_pending_finish(pending, &results));
    FAILS(gpuvm_results_get(results, "y", &total), INPUT, "it was bound");
    OK(gpuvm_results_get(results, "total", &total));
    OK(gpuvm_results_tier(results, &tier));
    EXPECT(is_done && y[5] == 20 && tier == GPUVM_TIER_CPU);
    EXPECT(total.ndim == 0 && total.dtype == GPUVM_I32 && *(const int32_t *)total.data == 6);
    gpuvm_results_free(results);
}

static void errors_have_places(void) {
    gpuvm_script *script;
    FAILS(gpuvm_script_compile("a.gs", "out y: f32\ny = sqtr(2)", NULL, &script), COMPILE, "`sqrt`?");
    const gpuvm_error *error = gpuvm_last_error();
    EXPECT(!script && !strcmp(error->file, "a.gs") && error->line == 2 && error->column == 5);

    gpuvm_args *args = new_args();
    script = compile(DIVIDE);
    const int32_t x[6] = {1, 1, 1, 1, 1, 0};
    OK(gpuvm_args_bind(args, "x", x, GPUVM_I32, 2, SHAPE, 0));
    FAILS(gpuvm_run(script, args, NULL, NULL), TRAP, "test.gs:2: division by zero");
    error = gpuvm_last_error();
    EXPECT(error->line == 2 && error->item_ndim == 2 && error->item[0] == 1 && error->item[1] == 2);
    gpuvm_script_free(script);

    gpuvm_bodies *bodies;
    const char *texts[] = {"div(X0, 2)", "nosuch(X0)", NULL}, *warnings;
    script = compile("extern fn f[m](x: f32[1]) -> f32");
    FAILS(gpuvm_bodies_compile(script, "f", texts, 3, NULL, &bodies), INPUT, "`texts[2]` is null");
    FAILS(gpuvm_bodies_compile(script, "f", texts, 1, "lisp", &bodies), INPUT, "lisp");
    FAILS(gpuvm_bodies_compile(script, "f", texts, 2, "gplearn", &bodies), COMPILE, "nosuch");
    EXPECT(!strcmp(gpuvm_last_error()->file, "f[1]"));
    OK(gpuvm_bodies_compile(script, "f", texts, 1, "gplearn", &bodies));
    OK(gpuvm_bodies_warnings(bodies, &warnings));
    EXPECT(!*warnings);
    OK(gpuvm_script_warnings(script, &warnings));
    gpuvm_bodies_free(bodies);
    gpuvm_script_free(script);
    gpuvm_args_free(args);
}

static void files(void) {
    static const char PATH[] = "asm/tests/bytecode/version-1.gvm";
    static char bytes[1 << 16];
    FILE *file = fopen(PATH, "rb");
    EXPECT(file);
    size_t size = fread(bytes, 1, sizeof bytes, file);
    fclose(file);
    gpuvm_script *scripts[3];
    FAILS(gpuvm_script_from_bytes("cut", bytes, size / 2, scripts), COMPILE, "cut");
    FAILS(gpuvm_script_from_bytes("vast", bytes, SIZE_MAX, scripts), INPUT, "`bytes` cannot have");
    FAILS(gpuvm_script_load("nowhere.gs", scripts), INPUT, "cannot read nowhere.gs");
    FAILS(gpuvm_script_compile("a", "use \"nowhere.gs\"", ".", scripts), COMPILE, "nowhere.gs");
    OK(gpuvm_script_from_bytes("whole", bytes, size, &scripts[0]));
    OK(gpuvm_script_load(PATH, &scripts[1]));
    OK(gpuvm_script_compile("a", "use \"std/noise\"", NULL, &scripts[2]));
    for (int at = 0; at < 3; at++) gpuvm_script_free(scripts[at]);
}

// A new formula is compiled in one way, and one that keeps coming in another.
static void formulas(void) {
    gpuvm_args *args = new_args();
    gpuvm_results *results;
    gpuvm_pending *pending;
    gpuvm_array made;
    float column[2] = {10, 20}, row[3] = {1, 2, 3}, into[6];
    OK(gpuvm_args_bind(args, "a", column, GPUVM_F32, 2, (size_t[]){2, 1}, 0));
    OK(gpuvm_args_bind(args, "b", row, GPUVM_F32, 1, (size_t[]){3}, 0));
    OK(gpuvm_args_set_float(args, "k", 0.5));
    OK(gpuvm_eval("a + k * b", args, NULL, &results));
    OK(gpuvm_results_get(results, "result", &made));
    EXPECT(made.dtype == GPUVM_F32 && made.ndim == 2 && made.shape[0] == 2 && made.shape[1] == 3);
    EXPECT(((const float *)made.data)[5] == 21.5f);
    gpuvm_results_free(results);

    OK(gpuvm_args_bind(args, "result", into, GPUVM_F32, 2, SHAPE, GPUVM_WRITABLE));
    for (int k = 0; k < 30; k++) {
        OK(gpuvm_args_set_float(args, "k", k));
        OK(gpuvm_submit_formula("a * k - b", args, NULL, &pending));
        OK(gpuvm_pending_finish(pending, NULL));
        EXPECT(into[5] == 20 * k - 3);
    }
    FAILS(gpuvm_eval("a + c", args, NULL, NULL), COMPILE, "`c`");
    FAILS(gpuvm_eval("a +", args, NULL, NULL), COMPILE, "expected");
    FAILS(gpuvm_eval("b", args, NULL, NULL), INPUT, "`result` must be");
    FAILS(gpuvm_eval("2 * result", args, NULL, NULL), INPUT, "cannot read `result`");
    OK(gpuvm_args_bind(args, "b", (char *)row + 1, GPUVM_F32, 1, (size_t[]){2}, 0));
    FAILS(gpuvm_eval("a - b * k", args, NULL, NULL), INPUT, "`b` is not aligned");
    gpuvm_args_free(args);
}

static void the_callers_rounding_does_not_matter(void) {
    gpuvm_args *args = new_args();
    float one = 1, sum;
    OK(gpuvm_args_bind(args, "x", &one, GPUVM_F32, 0, NULL, 0));
    OK(gpuvm_args_bind(args, "result", &sum, GPUVM_F32, 0, NULL, GPUVM_WRITABLE));
    fesetround(FE_UPWARD);
    OK(gpuvm_eval("x + 1e-10", args, NULL, NULL));
    volatile float tiny = 1e-10f, own = one + tiny;
    fesetround(FE_TONEAREST);
    EXPECT(sum == 1 && own > 1);
    gpuvm_args_free(args);
}

static void dlpack(void) {
    gpuvm_script *script = compile("in x: i32[m, n]; out odd: i32[..m * n]\n"
                                   "parallel r in 0..m, c in 0..n { if x[r, c] % 2 == 1 { odd.push(x[r, c]) } }");
    gpuvm_args *args = new_args();
    gpuvm_results *results;
    int32_t odd[4];
    size_t length;
    const gpuvm_declaration *declared;
    OK(gpuvm_script_declarations(script, &declared, &length));
    EXPECT(length == 2 && !declared[0].is_list && declared[1].is_list);
    const DLTensor good = {.data = (void *)X, .device = {kDLCPU, 0}, .ndim = 2, .dtype = {kDLInt, 32, 1},
                           .shape = (int64_t[]){1, 4}, .strides = (int64_t[]){99, 1}, .byte_offset = 8};
    OK(gpuvm_args_bind_dlpack(args, "x", &good, 0));
    OK(gpuvm_args_bind(args, "odd", odd, GPUVM_I32, 1, (size_t[]){4}, GPUVM_WRITABLE));
    OK(gpuvm_run(script, args, NULL, &results));
    OK(gpuvm_results_length(results, "odd", &length));
    EXPECT(length == 2 && odd[0] == 3 && odd[1] == 5);
    FAILS(gpuvm_results_length(results, "x", &length), INPUT, "no list");

    DLTensor bad[] = {good, good, good, good, good, good, good};
    bad[0].strides = (int64_t[]){1, 2};
    bad[1].dtype.lanes = 4;
    bad[2].dtype = (DLDataType){kDLFloat, 16, 1};
    bad[3].device.device_type = kDLROCM;
    bad[4].ndim = -1;
    bad[5].shape = (int64_t[]){-1, 4};
    bad[6].data = NULL;
    for (int at = 0; at < 7; at++) FAILS(gpuvm_args_bind_dlpack(args, "x", &bad[at], 0), INPUT, "`x`");
    FAILS(gpuvm_args_bind_dlpack(args, "x", &good, GPUVM_ON_DEVICE), INPUT, "not a flag");
    gpuvm_results_free(results);
    gpuvm_args_free(args);
    gpuvm_script_free(script);
}

static void cancel_on_print(const char *line, void *cancel) {
    EXPECT(!strcmp(line, "from 0"));
    OK(gpuvm_cancel_request(cancel));
}

static void ignore(const char *line, void *user) { (void)line, (void)user; }

static void limits(void) {
    gpuvm_script *script = compile("out a: u32[100]; print(\"from {}\", a[0]); while a[0] != 1 { a[0] += 2 }");
    gpuvm_args *args = new_args();
    gpuvm_options *options;
    gpuvm_cancel *cancel;
    OK(gpuvm_options_new(&options));
    OK(gpuvm_options_set_printer(options, ignore, NULL));
    OK(gpuvm_options_set_fast_math(options, true));
    OK(gpuvm_options_set_memory(options, 99));
    FAILS(gpuvm_run(script, args, options, NULL), INPUT, "budget is 99");
    OK(gpuvm_options_set_memory(options, UINT64_MAX));
    OK(gpuvm_options_set_fuel(options, 1000));
    FAILS(gpuvm_run(script, args, options, NULL), TRAP, "out of fuel");
    OK(gpuvm_options_set_fuel(options, UINT64_MAX));
    OK(gpuvm_options_set_timeout(options, 0.02));
    FAILS(gpuvm_run(script, args, options, NULL), TIMEOUT, "20ms");

    OK(gpuvm_options_set_timeout(options, 60));
    OK(gpuvm_cancel_new(&cancel));
    OK(gpuvm_options_set_cancel(options, cancel));
    OK(gpuvm_options_set_printer(options, cancel_on_print, cancel));
    FAILS(gpuvm_run(script, args, options, NULL), CANCELLED, "cancelled");
    gpuvm_cancel_free(cancel);

    OK(gpuvm_options_set_cancel(options, NULL));
    OK(gpuvm_options_set_timeout(options, INFINITY));
    OK(gpuvm_options_set_tier(options, GPUVM_TIER_JIT));
    OK(gpuvm_options_set_device(options, 99));
    OK(gpuvm_options_set_stream(options, NULL));
    OK(gpuvm_args_leave_on_device(args, "a"));
    FAILS(gpuvm_run(script, args, options, NULL), DEVICE, "");
    FAILS(gpuvm_options_set_tier(options, 4), INPUT, "no gpuvm_tier");
    FAILS(gpuvm_options_set_device(options, -1), INPUT, "-1");
    FAILS(gpuvm_options_set_timeout(options, NAN), INPUT, "NaN");
    gpuvm_options_free(options);
    gpuvm_args_free(args);
    gpuvm_script_free(script);
}

static void nulls_and_nonsense(void) {
    gpuvm_script *script = compile(DIVIDE), *made;
    gpuvm_args *args = new_args();
    gpuvm_array array;
    size_t size;
    const gpuvm_status all[] = {
        gpuvm_script_compile(NULL, "", NULL, &made),
        gpuvm_script_compile("a", NULL, NULL, &made),
        gpuvm_script_compile("a", "", NULL, NULL),
        gpuvm_script_compile("a", "\xff", NULL, &made),
        gpuvm_script_load(NULL, &made),
        gpuvm_script_from_bytes("a", NULL, 1, &made),
        gpuvm_script_declarations(script, NULL, &size),
        gpuvm_script_warnings(NULL, NULL),
        gpuvm_bodies_compile(script, "f", NULL, 1, NULL, NULL),
        gpuvm_bodies_warnings(NULL, NULL),
        gpuvm_args_new(NULL),
        gpuvm_args_bind(NULL, "x", X, GPUVM_I32, 2, SHAPE, 0),
        gpuvm_args_bind(args, NULL, X, GPUVM_I32, 2, SHAPE, 0),
        gpuvm_args_bind(args, "x", NULL, GPUVM_I32, 2, SHAPE, 0),
        gpuvm_args_bind(args, "x", X, 11, 2, SHAPE, 0),
        gpuvm_args_bind(args, "x", X, GPUVM_I32, SIZE_MAX, SHAPE, 0),
        gpuvm_args_bind(args, "x", X, GPUVM_I32, 2, NULL, 0),
        gpuvm_args_bind(args, "x", X, GPUVM_I32, 2, SHAPE, 4),
        gpuvm_args_bind_dlpack(args, "x", NULL, 0),
        gpuvm_args_set_bodies(args, "f", NULL),
        gpuvm_args_remove(args, NULL),
        gpuvm_options_new(NULL),
        gpuvm_options_set_fuel(NULL, 1),
        gpuvm_cancel_new(NULL),
        gpuvm_cancel_request(NULL),
        gpuvm_run(NULL, args, NULL, NULL),
        gpuvm_run(script, NULL, NULL, NULL),
        gpuvm_eval(NULL, args, NULL, NULL),
        gpuvm_submit(script, args, NULL, NULL),
        gpuvm_pending_get(NULL, "y", &array),
        gpuvm_pending_check(NULL, NULL),
        gpuvm_pending_wait(NULL),
        gpuvm_pending_cancel(NULL),
        gpuvm_pending_finish(NULL, NULL),
        gpuvm_results_get(NULL, "y", &array),
        gpuvm_results_length(NULL, "y", &size),
        gpuvm_results_tier(NULL, NULL),
    };
    for (size_t at = 0; at < sizeof all / sizeof *all; at++) EXPECT(all[at] == GPUVM_ERROR_INPUT);
    FAILS(gpuvm_run((void *)args, (void *)script, NULL, NULL), INPUT, "not that kind of handle");
    OK(gpuvm_args_bind(args, "x", X, GPUVM_I32, 2, (size_t[]){SIZE_MAX, 3}, 0));
    FAILS(gpuvm_run(script, args, NULL, NULL), INPUT, "`x`");
    OK(gpuvm_args_bind(args, "x", (const char *)X + 1, GPUVM_I32, 2, (size_t[]){1, 3}, 0));
    FAILS(gpuvm_run(script, args, NULL, NULL), INPUT, "not aligned");
    OK(gpuvm_args_bind(args, "x", NULL, GPUVM_I32, 2, (size_t[]){0, 3}, 0));
    OK(gpuvm_run(script, args, NULL, NULL));
    gpuvm_script_free(NULL);
    gpuvm_args_free(args);
    gpuvm_script_free(script);
}

static void *run_beside_others(void *script) {
    gpuvm_args *args = new_args();
    int32_t y[6];
    EXPECT(gpuvm_last_error()->status == GPUVM_OK);
    FAILS(gpuvm_run(script, args, NULL, NULL), INPUT, "`x`");
    OK(gpuvm_args_bind(args, "x", X, GPUVM_I32, 2, SHAPE, 0));
    OK(gpuvm_args_bind(args, "y", y, GPUVM_I32, 2, SHAPE, GPUVM_WRITABLE));
    for (int k = 0; k < 50; k++) {
        OK(gpuvm_args_set_integer(args, "k", 6 * k));
        OK(gpuvm_run(script, args, NULL, NULL));
        EXPECT(y[5] == k);
    }
    gpuvm_args_free(args);
    return NULL;
}

static void threads_share_a_script(void) {
    gpuvm_script *script = compile(DIVIDE);
    pthread_t threads[4];
    for (int at = 0; at < 4; at++) EXPECT(!pthread_create(&threads[at], NULL, run_beside_others, script));
    for (int at = 0; at < 4; at++) EXPECT(!pthread_join(threads[at], NULL));
    gpuvm_script_free(script);
}

int main(void) {
    EXPECT(strchr(gpuvm_version(), '.') && !*gpuvm_last_error()->message);
    declarations_and_shapes();
    runs_and_submits();
    errors_have_places();
    files();
    formulas();
    the_callers_rounding_does_not_matter();
    dlpack();
    limits();
    nulls_and_nonsense();
    threads_share_a_script();
    return EXIT_SUCCESS;
}
