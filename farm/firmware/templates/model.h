/* Written by `farm get`. Export it again rather than editing it. */
#ifndef {{ P }}_MODEL_H
#define {{ P }}_MODEL_H

#include <stddef.h>
#include <stdint.h>

#define {{ P }}_NAME {{ build.model_name | literal }}
#define {{ P }}_TARGET {{ build.target_name | literal }}
#define {{ P }}_ARTIFACT "{{ build.artifact }}"
#define {{ P }}_ACCELERATOR "{{ build.target.accelerator }}"
#define {{ P }}_NPU_MACS {{ macs }}

{% include "guards.h" %}

/* Align the arena and the fast scratch buffer to this, the length of a line of the CPU's data cache. */
#define {{ P }}_ALIGNMENT {{ alignment }}
#define {{ P }}_MODEL_SIZE {{ artifact | length }}u
/* The part of the arena that the tensors take. The rest is the runtime's reserve. */
#define {{ P }}_TENSORS_SIZE {{ tensors_size }}u
/* The tensors, and an upper estimate of the reserve. It belongs in {{ build.target.ports[build.target.arena_port].kind | upper }}.
 * To get the slack back, define it for all files as what the runner's least_arena_size() returns. */
#ifndef {{ P }}_ARENA_SIZE
#define {{ P }}_ARENA_SIZE {{ arena_size }}u
#endif
{% if fast_scratch_size %}
/* A separate buffer in SRAM, which must be passed to ethosu_init() as its fast memory. */
{% else %}
/* This build needs no separate buffer: give ethosu_init() no fast memory. */
{% endif %}
#define {{ P }}_FAST_SCRATCH_SIZE {{ fast_scratch_size }}u
/* If 1, an inference destroys its input: fill it again before each one. */
#define {{ P }}_INPUT_OVERWRITTEN {{ build.input_overwritten | int }}
{% if exported.resident_bytes %}
/* The first inference loads weights into the arena, and every later one counts on them. From then on:
 * - do not lend the arena to anything else, such as a camera, or a model that was not tuned together with this one;
 * - do not allocate another model in it, clear it, or let it lose power.
 * After any of those, build the interpreter again, as the runner's reset() does. The interpreter's own Reset()
 * leaves the weights alone, and does not load them again. Nothing detects their loss: the outputs are just wrong. */
{% else %}
/* The bytes of weights that stay in the arena between inferences. */
{% endif %}
#define {{ P }}_RESIDENT_SIZE {{ exported.resident_bytes }}u

{% for side, tensors in (("INPUT", exported.inputs), ("OUTPUT", exported.outputs)) %}
#define {{ P }}_{{ side }}_COUNT {{ tensors | length }}u
{% for tensor in tensors %}
{% set name = P ~ "_" ~ side ~ loop.index0 %}
#define {{ name }}_NAME {{ tensor.name | literal }}
#define {{ name }}_SIZE {{ tensor.size }}u /* {{ tensor.dtype }} [{{ tensor.shape | join(", ") }}] */
{% if tensor.scale %}
#define {{ name }}_SCALE {{ "%.8e" | format(tensor.scale) }}f
#define {{ name }}_ZERO_POINT ({{ tensor.zero_point }})
{% endif %}
{% endfor %}

{% endfor %}
/* The size to give tflite::MicroMutableOpResolver. */
#define {{ P }}_OPERATOR_COUNT {{ exported.operators | length }}
/* If above 0, give the interpreter a tflite::MicroResourceVariables created for this many. */
#define {{ P }}_RESOURCE_VARIABLE_COUNT {{ exported.resource_variables }}
{% if missing %}
/* TensorFlow Lite Micro has no kernel for these. Give yours to AddCustom() before adding the others. */
{% for operator in missing %}
#define {{ P }}_OWN_OPERATOR{{ loop.index0 }} {{ operator | literal }}
{% endfor %}
{% endif %}

#ifdef __cplusplus
extern "C" {
#endif

extern const uint8_t {{ p }}_model[{{ P }}_MODEL_SIZE];

/* NULL if the firmware suits this model, and otherwise what is wrong.
 * `macs_per_cc` is cfg.macs_per_cc from ethosu_get_hw_info(): the base-2 logarithm of the MAC count.
 * `fast_memory_size` is what ethosu_init() was given. */
const char *{{ p }}_check_setup(uint32_t macs_per_cc, const void *arena, size_t arena_size, size_t fast_memory_size);
{% if self_test %}

/* Copy a test input into `data`. Returns 0, or -1 if the index or the size is wrong. */
int {{ p }}_self_test_fill(size_t input, void *data, size_t size);

/* How many values are not what the test input should give, or -1 as above. */
long {{ p }}_self_test_compare(size_t output, const void *data, size_t size);

/* The lines that farm-runner-serial reads. Give each output of the self-test in order, or none if it did not run. */
typedef struct {
    void (*print)(const char *line);
    uint32_t crc;
    size_t outputs;
    int passed;
} {{ p }}_report;
void {{ p }}_report_begin({{ p }}_report *report, void (*print)(const char *line));
void {{ p }}_report_output({{ p }}_report *report, const void *data, size_t size);
void {{ p }}_report_end({{ p }}_report *report, uint64_t npu_cycles);
{% endif %}

#ifdef __cplusplus
}

#include <new>

/* Add every operator of the model to a resolver. False if one is not available. */
template <class Resolver> bool {{ p }}_add_operators(Resolver &resolver)
{
{% for method in methods %}
    if (resolver.{{ method }}() != 0) return false;
{% endfor %}
{% if "AddEthosU" in methods %}
    /* AddEthosU() also succeeds when the library was built without its Ethos-U kernel. */
    if (!resolver.FindOp("ethos-u")) return false;
{% endif %}
{% for operator in missing %}
    if (!resolver.FindOp({{ P }}_OWN_OPERATOR{{ loop.index0 }})) return false;
{% endfor %}
    return true;
}
{% if self_test %}

/* Run one inference on the test's inputs. False if it fails. */
template <class Interpreter> bool {{ p }}_self_test_invoke(Interpreter &interpreter)
{
    for (size_t i = 0; i != {{ P }}_INPUT_COUNT; i++) {
        if ({{ p }}_self_test_fill(i, interpreter.input(i)->data.raw, interpreter.input(i)->bytes) != 0) return false;
    }
    return interpreter.Invoke() == 0;
}

/* Run the test on a tflite::MicroInterpreter, straight after AllocateTensors(). True if it passes. */
template <class Interpreter> bool {{ p }}_self_test(Interpreter &interpreter)
{
    if (!{{ p }}_self_test_invoke(interpreter)) return false;
    for (size_t i = 0; i != {{ P }}_OUTPUT_COUNT; i++) {
        if ({{ p }}_self_test_compare(i, interpreter.output(i)->data.raw, interpreter.output(i)->bytes) != 0) return false;
    }
    return true;
}
{% endif %}

{% include "runner.h" %}
#endif

#endif
