namespace tflite {
struct Model;
class MicroAllocator;
class MicroInterpreter;
class MicroOpResolver;
class MicroResourceVariables;
}

/* An interpreter with its resource variables, which can start afresh. Include micro_interpreter.h to use it. */
template <class Interpreter = tflite::MicroInterpreter, class Allocator = tflite::MicroAllocator,
          class Variables = tflite::MicroResourceVariables>
class {{ p }}_runner
{
public:
    {{ p }}_runner(const tflite::Model *model, const tflite::MicroOpResolver &resolver, uint8_t *arena, size_t arena_size)
        : model_(model), resolver_(resolver), arena_(arena), arena_size_(arena_size), interpreter_(nullptr) {}
    {{ p }}_runner(const {{ p }}_runner &) = delete;
    {{ p }}_runner &operator=(const {{ p }}_runner &) = delete;
    ~{{ p }}_runner() { stop(); }

    /* Allocate the tensors, and put all state back to the model's initial values. False if allocation fails.
     * The interpreter's own Reset() clears state to zero instead, and does not run CALL_ONCE again. */
    bool reset() { return start(arena_size_); }

    /* Valid after a successful reset(). Each reset() outdates the tensors that it gave before. */
    Interpreter &interpreter() { return *interpreter_; }
{% if self_test %}

    /* Run the self-test at any time. The model is reset before it and after it. */
    bool self_test()
    {
        bool passed = reset() && {{ p }}_self_test(interpreter());
        return reset() && passed;
    }

    /* Print the self-test's outputs and result for farm-runner-serial, with the cycles of a second inference, which
     * has no work that is done only once. `npu_cycles` gives the NPU's active cycles so far. Reset the model afterwards. */
    void report(void (*print)(const char *line), uint64_t (*npu_cycles)())
    {
        {{ p }}_report lines;
        uint64_t cycles = 0;
        {{ p }}_report_begin(&lines, print);
        if (reset() && {{ p }}_self_test_invoke(interpreter())) {
            for (size_t i = 0; i != {{ P }}_OUTPUT_COUNT; i++) {
                {{ p }}_report_output(&lines, interpreter().output(i)->data.raw, interpreter().output(i)->bytes);
            }
            uint64_t before = npu_cycles();
            if ({{ p }}_self_test_invoke(interpreter())) cycles = npu_cycles() - before;
        }
        {{ p }}_report_end(&lines, cycles);
    }
{% endif %}

    /* The least arena in which this firmware allocates the model, or 0 if the one given is too small.
     * arena_used_bytes() can be far less, since planning needs more for a while. It resets the model, and the
     * runtime logs one failed allocation. */
    size_t least_arena_size()
    {
        if (!reset()) return 0;
        /* Step down: some kernels crash in an arena that is much too small, so bisecting is unsafe. */
        size_t size = arena_size_ - arena_size_ % {{ P }}_ALIGNMENT;
        while (start(size)) size -= {{ P }}_ALIGNMENT;
        reset();
        return size + {{ P }}_ALIGNMENT;
    }

private:
    bool start(size_t size)
    {
        stop();
        Allocator *allocator = Allocator::Create(arena_, size);
        Variables *variables = {{ P }}_RESOURCE_VARIABLE_COUNT > 0 ? Variables::Create(allocator, {{ P }}_RESOURCE_VARIABLE_COUNT) : nullptr;
        interpreter_ = new (storage_) Interpreter(model_, resolver_, allocator, variables);
        return interpreter_->AllocateTensors() == 0;
    }

    void stop()
    {
        if (interpreter_) interpreter_->~Interpreter();
        interpreter_ = nullptr;
    }

    const tflite::Model *model_;
    const tflite::MicroOpResolver &resolver_;
    uint8_t *arena_;
    size_t arena_size_;
    Interpreter *interpreter_;
    alignas(Interpreter) unsigned char storage_[sizeof(Interpreter)];
};
