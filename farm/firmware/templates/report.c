static void report_line({{ p }}_report *report, const char *label, const uint8_t *bytes, size_t size)
{
    char line[112] = "farm: ", *end = line + 6, *at;
    int bit;
    while (*label) *end++ = *label++;
    for (; size; size--, bytes++) {
        *end++ = "0123456789abcdef"[*bytes >> 4];
        *end++ = "0123456789abcdef"[*bytes & 15];
    }
    for (at = line + 6; at != end; at++) { /* CRC-32, so that noise on the wire is not taken for a wrong output */
        report->crc ^= (uint8_t)*at;
        for (bit = 0; bit != 8; bit++) report->crc = report->crc >> 1 ^ (report->crc & 1 ? 0xEDB88320u : 0);
    }
    *end = '\n';
    report->print(line);
}

static void report_number({{ p }}_report *report, const char *label, uint64_t value)
{
    uint8_t bytes[8];
    int index;
    for (index = 7; index >= 0; index--, value >>= 8) bytes[index] = (uint8_t)value;
    report_line(report, label, bytes, sizeof bytes);
}

void {{ p }}_report_begin({{ p }}_report *report, void (*print)(const char *line))
{
    report->print = print;
    report->crc = 0xFFFFFFFFu;
    report->outputs = 0;
    report->passed = 1;
    report_line(report, "begin " {{ P }}_ARTIFACT, NULL, 0);
}

void {{ p }}_report_output({{ p }}_report *report, const void *data, size_t size)
{
    size_t at;
    if ({{ p }}_self_test_compare(report->outputs++, data, size) != 0) report->passed = 0;
    report_line(report, "output", NULL, 0);
    for (at = 0; at < size; at += 48) report_line(report, "data ", (const uint8_t *)data + at, size - at < 48 ? size - at : 48);
}

void {{ p }}_report_end({{ p }}_report *report, uint64_t npu_cycles)
{
    report_line(report, report->outputs != {{ P }}_OUTPUT_COUNT ? "self-test error" : report->passed ? "self-test pass" : "self-test fail", NULL, 0);
    report_number(report, "npu-cycles ", npu_cycles);
    report_number(report, "end ", report->crc ^ 0xFFFFFFFFu);
}
