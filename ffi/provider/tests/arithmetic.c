/* Each atomic on each type, against what C makes of it. */
#include "harness.h"

#define BITWISE \
    case FI_BOR: return old | operand; \
    case FI_BAND: return old & operand; \
    case FI_BXOR: return old ^ operand;

/* The number lies between two others, which must stay as they are. */
#define CHECK_TYPE(type, datatype, more, ...) \
    static type expect_##type(int op, type old, type operand, type expected) { \
        switch (op) { \
        case FI_MIN: return operand < old ? operand : old; \
        case FI_MAX: return operand > old ? operand : old; \
        case FI_SUM: return old + operand; \
        case FI_PROD: return old * operand; \
        case FI_LOR: return old || operand; \
        case FI_LAND: return old && operand; \
        case FI_LXOR: return !old != !operand; \
        case FI_ATOMIC_WRITE: return operand; \
        case FI_CSWAP: return old == expected ? operand : old; \
        more \
        } \
        return old; \
    } \
    TEST(atomics_on_##type##_do_what_c_does) { \
        PAIR(a, b); \
        type values[] = {__VA_ARGS__}, *memory = (type *)zeros(3 * sizeof(type)), earlier[2] = {0, 77}; \
        uint64_t key = fi_mr_key(expose(b, memory, 3 * sizeof(type), REMOTE)), at = (uintptr_t)&memory[1]; \
        memory[0] = memory[2] = 77; \
        for (int op = FI_MIN; op <= FI_CSWAP; op++) { \
            if (op != FI_CSWAP && fi_fetch_atomicvalid(a->ep, datatype, op, &(size_t){0})) continue; \
            for (int pair = 0; pair < 9; pair++) { \
                type old = memory[1] = values[pair / 3], operand = values[pair % 3]; \
                if (op == FI_CSWAP) \
                    OK(fi_compare_atomic(a->ep, &operand, 1, NULL, &values[1], NULL, earlier, NULL, 0, at, key, datatype, op, ID(1))); \
                else \
                    OK(fi_fetch_atomic(a->ep, &operand, 1, NULL, earlier, NULL, 0, at, key, datatype, op, ID(1))); \
                NEXT(a, 1); \
                CHECK(earlier[0] == old && memory[1] == expect_##type(op, old, operand, values[1])); \
                CHECK(earlier[1] == 77 && memory[0] == 77 && memory[2] == 77); \
            } \
        } \
        OK(fi_atomic(a->ep, values, 1, NULL, 0, at + sizeof(type) / 2, key, datatype, FI_MAX, ID(2))); \
        FAILED(a, 2, FI_EINVAL); \
        OK(fi_atomic(a->ep, values, 1, NULL, 0, at + sizeof(type), key, datatype, FI_MAX, ID(3))); \
        NEXT(a, 3); \
        OK(fi_atomic(a->ep, values, 1, NULL, 0, at + 2 * sizeof(type), key, datatype, FI_MAX, ID(4))); \
        FAILED(a, 4, FI_EACCES); \
    }

CHECK_TYPE(int32_t, FI_INT32, BITWISE, 0, -6, 35)
CHECK_TYPE(uint32_t, FI_UINT32, BITWISE, 0, 0xfffffffa, 35)
CHECK_TYPE(int64_t, FI_INT64, BITWISE, 0, -6, 1LL << 30 | 3)
CHECK_TYPE(uint64_t, FI_UINT64, BITWISE, 0, ~0ULL << 33, 35)
CHECK_TYPE(float, FI_FLOAT, , -0.0f, -6.5f, 35.25f)
CHECK_TYPE(double, FI_DOUBLE, , -0.0, -6.5, 1e100)

TEST(mpich_is_refused_the_product) {
    struct node *a = OPEN();
    setenv("PMI_RANK", "0", 1);
    EQ(fi_atomicvalid(a->ep, FI_INT32, FI_PROD, &(size_t){0}), -FI_EOPNOTSUPP);
    OK(fi_atomicvalid(a->ep, FI_INT32, FI_SUM, &(size_t){0}));
}
