/* The Ethos-U driver's build defines these. Pass them to this file too, and a mismatch stops the build. */
#if {% for other in ("U55", "U65", "U85") if other != family %}defined(ETHOS{{ other }}){{ "" if loop.last else " || " }}{% endfor %}

#if !defined(ETHOS{{ family }})
#error "This model was compiled for {{ build.target.accelerator }}, and the firmware is for another NPU"
#endif
#endif
#if defined(ETHOSU_MACS) && ETHOSU_MACS != {{ macs }}
#error "This model was compiled for {{ build.target.accelerator }}, and the firmware has another MAC count"
#endif

/* What to build the driver with, so that it reaches each memory through the port that this build assumes. */
{% for route in routes %}
#define {{ P }}_{{ route.setting }} {{ route.value }} /* the {{ route.contents }}{{ ": not the driver's default" if route.default_is_wrong else "" }} */
{% endfor %}
{% if family == "U85" %}
/* On Ethos-U85 such a value picks a memory attribute, whose bit 2 is the port. */
{% for index in range(4) %}
#ifdef NPU_MEM_ATTR_{{ index }}
#define {{ P }}_PORT{{ index }} (((NPU_MEM_ATTR_{{ index }}) >> 2) & 1)
#else
#define {{ P }}_PORT{{ index }} {{ index // 2 }}
#endif
{% endfor %}
#define {{ P }}_PORT_OF(value) (({{ P }}_PORT0 | {{ P }}_PORT1 << 1 | {{ P }}_PORT2 << 2 | {{ P }}_PORT3 << 3) >> (value) & 1)
{% else %}
#define {{ P }}_PORT_OF(value) ((value) >> 1)
{% endif %}
/* Define this if your chip reaches these memories through other ports. Only the cycle estimates suffer. */
#ifndef {{ P }}_OWN_PORTS
{% for route in routes %}
#ifdef {{ route.setting }}
#if {{ P }}_PORT_OF({{ route.setting }}) != {{ route.port }}
#error "This model has its {{ route.contents }} on port {{ route.port }}: build the driver with {{ route.setting }}={{ route.value }}, or define {{ P }}_OWN_PORTS"
#endif
#endif
{% endfor %}
#endif
{% if exported.needs_full_plan %}

/* Until April 2023, TensorFlow Lite Micro ignored the planned places of state and of later subgraphs, without
 * an error. It has no version number, but gained micro_common.h that May. */
#if defined(__has_include) && !defined({{ P }}_RUNTIME_HONOURS_PLAN)
#if __has_include("tensorflow/lite/micro/micro_interpreter.h") && !__has_include("tensorflow/lite/micro/micro_common.h")
#error "This TensorFlow Lite Micro would misplace the model's tensors: use one from June 2023 or later. If it has commits 58aa9833f and e60e8caf5, define {{ P }}_RUNTIME_HONOURS_PLAN"
#endif
#endif
{% endif %}
