/* The queue of bytes. */
#include "unit.h"

#include <sys/mman.h>
#include <sys/param.h>

TEST(bytes_come_out_as_they_went_in)
{
    static char stream[1 << 20];
    struct buffer buffer = {0};
    srandom(1);
    for (size_t i = 0; i < sizeof stream; i++)
        stream[i] = (char)random();

    for (size_t added = 0, taken = 0; taken < sizeof stream;) {
        size_t size = random_below(2000);
        size = MIN(size, sizeof stream - added);
        assert_int_equal(buffer_append(&buffer, stream + added, size), 0);
        added += size;
        assert_bytes_equal(record_of(&buffer).rest, (struct bytes){stream + taken, added - taken});

        size = random_below(added - taken + 1);
        buffer_consume(&buffer, size);
        taken += size;
    }
    assert_null(buffer.memory);
}

/* How many bytes are moved while `total` are added one by one, with at most `kept` held. */
static size_t bytes_moved(size_t total, size_t kept)
{
    struct buffer buffer = {0};
    size_t moved = 0;
    for (size_t i = 0; i < total; i++) {
        uintptr_t before = (uintptr_t)buffer_data(&buffer);
        buffer_append(&buffer, "x", 1);
        if ((uintptr_t)buffer_data(&buffer) != before)
            moved += buffer_size(&buffer);
        if (buffer_size(&buffer) > kept)
            buffer_consume(&buffer, 1);
    }
    buffer_free(&buffer);
    return moved;
}

TEST(each_byte_is_moved_a_bounded_number_of_times)
{
    enum { TOTAL = 500000 };
    assert_in_range(bytes_moved(TOTAL, TOTAL), 0, 4 * TOTAL);
    assert_in_range(bytes_moved(TOTAL, 50000), 0, 4 * TOTAL);
}

TEST(a_failed_append_changes_nothing_and_is_remembered)
{
    struct buffer buffer = {0};
    assert_int_equal(buffer_printf(&buffer, "%s %d", "kept", 1), 0);
    assert_int_equal(buffer_append(&buffer, "", SIZE_MAX), -ENOMEM);
    assert_int_equal(buffer_append(&buffer, "", UINT32_MAX), -ENOMEM);
    assert_int_equal(buffer_append(&buffer, "!", 1), 0);
    assert_true(buffer.failed);
    assert_bytes_equal(record_of(&buffer).rest, BYTES("kept 1!"));
    buffer_free(&buffer);
}

TEST(a_file_is_read_up_to_the_limit)
{
    enum { SIZE = 100000 };
    struct buffer buffer = {0};
    int fd = memfd_create("test", 0);
    assert_int_equal(buffer_read_file(&buffer, fd, SIZE), 0);
    assert_null(buffer.memory);

    assert_int_equal(ftruncate(fd, SIZE), 0);
    assert_int_equal(buffer_read_file(&buffer, fd, SIZE), 0);
    assert_int_equal(buffer_size(&buffer), SIZE);
    buffer_free(&buffer);

    lseek(fd, 0, SEEK_SET);
    assert_int_equal(buffer_read_file(&buffer, fd, SIZE - 1), -EFBIG);
    buffer_free(&buffer);

    close(fd);
    assert_int_equal(buffer_read_file(&buffer, fd, SIZE), -EBADF);
    assert_null(buffer.memory);
}

TEST_MAIN(cmocka_unit_test(bytes_come_out_as_they_went_in),
          cmocka_unit_test(each_byte_is_moved_a_bounded_number_of_times),
          cmocka_unit_test(a_failed_append_changes_nothing_and_is_remembered),
          cmocka_unit_test(a_file_is_read_up_to_the_limit))
