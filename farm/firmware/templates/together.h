/* Written by `farm get`, for models that were tuned together. Export it again rather than editing it.
 *
 * The models take turns in one arena. Fill a model's inputs just before its Invoke(), and read its outputs before
 * another runs or is filled. State and resident weights have places of their own, and last from turn to turn,
 * so the arena is not the firmware's to use between inferences. */
#ifndef {{ P }}_H
#define {{ P }}_H

{% for model in models %}
#include "{{ model.header }}"
{% endfor %}

#define {{ P }}_ALIGNMENT {{ alignment }}
/* The shared tensors, and each model's state, resident weights and reserve. Use it in place of the models' own. */
#ifndef {{ P }}_ARENA_SIZE
#define {{ P }}_ARENA_SIZE {{ arena_size }}u
#endif
/* What to give ethosu_init() as its fast memory. */
#define {{ P }}_FAST_SCRATCH_SIZE {{ fast_scratch_size }}u
/* The size to give tflite::MicroMutableOpResolver. */
#define {{ P }}_OPERATOR_COUNT {{ operators | length }}

#ifdef __cplusplus

/* NULL if the firmware suits all of the models, and otherwise what is wrong. See each one's check_setup(). */
inline const char *{{ p }}_check_setup(uint32_t macs_per_cc, const void *arena, size_t arena_size, size_t fast_memory_size)
{
    if (arena_size < {{ P }}_ARENA_SIZE) return "the arena is too small for all of the models";
{% for model in models %}
    if (const char *problem = {{ model.prefix }}_check_setup(macs_per_cc, arena, arena_size, fast_memory_size)) return problem;
{% endfor %}
    return nullptr;
}

/* Add every operator of the models to one resolver. False if one is not available. */
template <class Resolver> bool {{ p }}_add_operators(Resolver &resolver)
{
{% for method in methods %}
    if (resolver.{{ method }}() != 0) return false;
{% endfor %}
    if (!resolver.FindOp("ethos-u")) return false;
{% for model in models %}
{% for operator in model.exported.operators if operator not in kernels %}
    if (!resolver.FindOp({{ model.prefix | upper }}_OWN_OPERATOR{{ loop.index0 }})) return false;
{% endfor %}
{% endfor %}
    return true;
}

/* The models' interpreters, over one allocator. Include micro_interpreter.h to use it. */
template <class Interpreter = tflite::MicroInterpreter, class Allocator = tflite::MicroAllocator,
          class Variables = tflite::MicroResourceVariables>
class {{ p }}_runner
{
public:
    /* Each model is tflite::GetModel() of its array. */
    {{ p }}_runner({% for model in models %}const tflite::Model *{{ model.prefix }}_graph, {% endfor %}

        const tflite::MicroOpResolver &resolver, uint8_t *arena, size_t arena_size)
        : models_{ {% for model in models %}{{ model.prefix }}_graph, {% endfor %}}, resolver_(resolver), arena_(arena), arena_size_(arena_size), started_(0) {}
    {{ p }}_runner(const {{ p }}_runner &) = delete;
    {{ p }}_runner &operator=(const {{ p }}_runner &) = delete;
    ~{{ p }}_runner() { stop(); }

    /* Allocate every model, and put all state back to its initial values. False if allocation fails. */
    bool reset()
    {
        const int variables[COUNT] = { {% for model in models %}{{ model.prefix | upper }}_RESOURCE_VARIABLE_COUNT, {% endfor %}};
        stop();
        Allocator *allocator = Allocator::Create(arena_, arena_size_);
        for (size_t i = 0; i != COUNT; i++) {
            Variables *own = variables[i] > 0 ? Variables::Create(allocator, variables[i]) : nullptr;
            interpreters_[i] = new (storage_[i]) Interpreter(models_[i], resolver_, allocator, own);
            started_++;
            if (interpreters_[i]->AllocateTensors() != 0) return false;
        }
        /* Allocating a model works in the arena, over the state of those before it. */
        for (size_t i = 0; i != COUNT; i++) {
            if (interpreters_[i]->Reset() != 0) return false;
        }
        return true;
    }

    /* Valid after a successful reset(). */
{% for model in models %}
    Interpreter &{{ model.prefix }}_interpreter() { return *interpreters_[{{ loop.index0 }}]; }
{% endfor %}

private:
    void stop()
    {
        while (started_) interpreters_[--started_]->~Interpreter();
    }

    static const size_t COUNT = {{ models | length }};
    const tflite::Model *models_[COUNT];
    const tflite::MicroOpResolver &resolver_;
    uint8_t *arena_;
    size_t arena_size_, started_;
    Interpreter *interpreters_[COUNT];
    alignas(Interpreter) unsigned char storage_[COUNT][sizeof(Interpreter)];
};
#endif

#endif
